import numpy as np
import onnxruntime
import pytest

import planish
from planish.api import running
from planish.api.sampling import DataOptions
from planish.demo import MODEL
from tests.support.compiled import runnable, snr
from tests.support.environment import corpus
from tests.support.example import float_model, pictures, quantized_model, running_sum, text_model


def unary(operator, size=2):
    return planish.load(text_model(f"g (float[1,{size}] x) => (float[1,{size}] y) {{ y = {operator}(x) }}"))


def test_top1_and_snr_are_those_of_onnx_runtimes_outputs():
    data = pictures(60)
    data["y"][:9] = (data["y"][:9] + 1) % 6
    (expected,) = onnxruntime.InferenceSession(MODEL).run(None, {"picture": data["x"]})
    actual = np.concatenate([quantized_model().run(x)["scores"] for x in data["x"]])
    result = planish.evaluate(quantized_model(), data, against=float_model())
    assert result.samples == 60
    assert result.reference_top1 == pytest.approx(100 * np.mean(expected.argmax(axis=1) == data["y"]))
    assert result.top1 == pytest.approx(100 * np.mean(actual.argmax(axis=1) == data["y"]))
    assert result.snr_db == {"scores": pytest.approx(snr(expected, actual), abs=0.01)}


def test_limits_that_are_not_met_are_listed():
    data = {"x": np.array([[1, 0], [0, 1]], np.float32), "y": np.array([0, 1])}
    assert not planish.evaluate(unary("Relu"), data, against=unary("Abs"), max_drop=0, min_snr=200).failures
    drop, noise = planish.evaluate(unary("Neg"), data, against=unary("Abs"), max_drop=99, min_snr=0).failures
    assert "dropped by 100.00 points" in drop
    assert "-6.0 dB" in noise


def test_an_output_that_is_not_finite_fails_any_limit():
    result = planish.evaluate(unary("Log"), iter([[-1.0, 2.0]]), against=unary("Abs"), min_snr=-100)
    assert result.failures


def test_real_data_that_saturates_an_integer_input_is_warned_about(caplog):
    model = planish.load(corpus("mlperf_tiny/vww_int8.tflite"))
    pixels = np.load(corpus("data/vww_eval.npz"))["x"][:1]
    for x, options in ((pixels, {"std": 255}), ((pixels - 128).view(np.int8), {})):
        planish.evaluate(model, {"x": x, "y": [0]}, **options)
    assert not caplog.text
    planish.evaluate(model, {"x": pixels, "y": [0]})
    assert "far outside. Check --mean and --std" in caplog.text


def test_one_score_is_the_probability_of_class_one():
    data = {"x": np.array([[-2.0], [3.0], [1.0], [-1.0]]), "y": np.array([0, 1, 0, 0])}
    assert planish.evaluate(unary("Sigmoid", 1), data).top1 == 75


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ({"y": [2]}, {}, "the label 2, but the output 'y' has 2 scores"),
        ({}, {"min_snr": 3}, "--against"),
        ({}, {"max_drop": 3, "against": unary("Abs")}, "no labels"),
        (
            {},
            {
                "against": planish.load(
                    text_model("g (float[1,2] x) => (float[2,2] y) { y = Concat<axis=0>(x, x) }")
                )
            },
            r"\[1,2\].*\[2,2\]",
        ),
    ],
)
def test_what_cannot_be_scored_is_refused(labels, options, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.evaluate(unary("Relu"), {"x": np.ones((1, 2)), **labels}, **options)


@pytest.mark.parametrize("target", [None, "host", "cortex-m4"])
def test_streams_carry_state_across_batches_and_not_across_files(tmp_path, monkeypatch, target):
    monkeypatch.setattr(running, "BATCH_SAMPLES", 3)
    subject = planish.load(running_sum(), state={"total": "next"})
    if target:
        subject = planish.compile(subject, tmp_path / "out", target=runnable(target))
    (tmp_path / "data").mkdir()
    for name, steps in (("a", 7), ("b", 4)):
        np.save(tmp_path / "data" / name, np.ones((steps, 3)))

    def sums(stream):
        samples = running.open_for(subject, tmp_path / "data", DataOptions(stream=stream))
        return [outputs["y"][0, 0] / 2 for _, outputs in running.run_samples(subject, samples)]

    assert sums(stream=True) == [1, 2, 3, 4, 5, 6, 7, 1, 2, 3, 4]
    assert sums(stream=False) == [1] * 11
