import itertools
from dataclasses import replace

import numpy as np
import pytest

from planish.data import open_samples
from planish.errors import PlanishError
from planish.ir.graph import Preprocessing, State
from planish.ir.interpreter import Interpreter, initial_value
from planish.ir.ops.elementwise import Combine
from planish.ir.ops.unary import Function
from planish.ir.verifier import verify
from planish.partition import quantize_parts, split
from tests.support.graphs import Network, random_graph, random_inputs


def layers(partition):
    return [(part.compiled, *(node.kind for node in part.graph.nodes)) for part in partition.parts]


def run_parts(partition, steps):
    interpreters = [Interpreter(verify(part.graph)) for part in partition.parts]
    carried = {shared.input: initial_value(shared.state) for shared in partition.states}
    for inputs in steps:
        values = inputs | carried
        for interpreter in interpreters:
            values |= interpreter.run(values)
        carried = {shared.input: values[shared.output] for shared in partition.states}
        yield values


def assert_same_outputs(graph, partition):
    steps, whole = [random_inputs(graph, seed) for seed in range(3)], Interpreter(graph)
    for inputs, values in zip(steps, run_parts(partition, steps), strict=True):
        for name, expected in whole.run(inputs).items():
            np.testing.assert_array_equal(values[name], expected)


def accumulator():
    """`tanh(dense(x + memory))`, which is also the next memory."""
    net = Network((1, 4))
    memory = replace(net.x, name="memory")
    y = net.function(net.dense(net.binary(Combine.ADD, net.x, memory), 4))
    return net.finish({"x": net.x}, {"y": net.function(y, Function.EXP)}, [State(memory, y)])


def test_a_path_around_a_denied_layer_makes_no_cycle():
    net = Network((1, 4))
    a = net.dense(net.x, 4)
    graph = net.graph(net.binary(Combine.ADD, a, net.function(a)))
    assert layers(split(graph, ["kind:tanh"])) == [(True, "dense"), (False, "tanh"), (True, "add")]


def test_no_assignment_of_nodes_to_alternating_parts_needs_fewer():
    def fits(graph, denied, count):
        edges = [
            (graph.nodes.index(graph.producers[tensor]), index)
            for index, node in enumerate(graph.nodes)
            for tensor in node.inputs
            if tensor in graph.producers
        ]
        return any(
            all(stages[before] <= stages[after] for before, after in edges)
            for first in (0, 1)
            for stages in itertools.product(
                *(range((n.name in denied) ^ first, count, 2) for n in graph.nodes)
            )
        )

    for seed in range(40):
        net, random = Network((2,)), np.random.default_rng(seed)
        tensors = [net.x]
        for _ in range(7):
            tensors.append(
                net.binary(Combine.ADD, *(tensors[i] for i in random.integers(len(tensors), size=2)))
            )
        graph = net.graph(*tensors[-3:])
        denied = [node.name for node in graph.nodes if random.random() < 0.5]
        count = len(split(graph, denied).parts)
        assert fits(graph, denied, count)
        assert not fits(graph, denied, count - 1)


def test_the_parts_of_random_graphs_compute_the_whole():
    for seed in range(40):
        graph = random_graph(seed, quantized=seed % 2)
        denied = {node.name for node in graph.nodes[seed % 3 :: 3]}
        partition = split(graph, denied)
        assert_same_outputs(graph, partition)
        assert denied.isdisjoint(
            n.name for part in partition.parts if part.compiled for n in part.graph.nodes
        )


def test_transposes_get_no_part_of_their_own_and_stay_with_the_compiled_layer():
    net = Network((1, 2, 3, 3))
    graph = net.graph(net.conv(net.function(net.conv(net.x, 2, name="first")), 2))
    assert layers(split(graph, ["first", "kind:tanh"])) == [
        (False, "transpose", "conv", "transpose", "tanh"),
        (True, "transpose", "conv", "transpose"),
    ]


def test_outputs_that_are_inputs_constants_or_repeated_survive():
    net = Network((2,))
    y = net.function(net.x)
    graph = net.graph(y, y, net.x, net.constant((2,)), net.clip(y))
    assert_same_outputs(graph, split(graph, ["kind:clip"]))


@pytest.mark.parametrize(("denied", "shared"), [("exp", 0), ("dense", 1), ("add", 1)])
def test_state_stays_inside_a_compiled_part_that_has_it_to_itself(denied, shared):
    partition = split(accumulator(), [denied])
    assert (len(partition.states), sum(len(p.graph.states) for p in partition.parts)) == (shared, 1 - shared)
    assert_same_outputs(accumulator(), partition)


def test_only_a_part_that_reads_the_data_keeps_its_preprocessing():
    graph = replace(accumulator(), preprocessing=Preprocessing(std=(2.0,)))
    assert [part.graph.preprocessing for part in split(graph, ["exp"]).parts] == [graph.preprocessing, None]


def test_a_denied_layer_that_does_not_exist_is_an_error():
    with pytest.raises(PlanishError, match="No layer matches 'kind:conv'"):
        split(accumulator(), ["kind:conv"])


def test_a_part_is_calibrated_on_what_the_changed_parts_before_it_give():
    net, seen = Network((1, 4)), []
    graph = net.graph(net.clip(net.function(net.clip(net.x))))
    data = np.random.default_rng(0).normal(size=(5, 1, 4)).astype(np.float32)

    def halve_the_range(part, samples):
        seen.append(np.stack([next(iter(sample.inputs.values())) for sample in samples]))
        (node,) = part.nodes
        return replace(
            part, nodes=(replace(node, op=replace(node.op, clamp=replace(node.op.clamp, high=0.5))),)
        )

    quantize_parts(split(graph, ["kind:tanh"]), open_samples(data, graph), halve_the_range)
    np.testing.assert_allclose(seen, [data, np.tanh(data.clip(0, 0.5))], atol=1e-6)


def test_calibration_carries_a_shared_state_along_each_stream(tmp_path):
    graph, seen = accumulator(), []
    streams = np.random.default_rng(0).normal(size=(2, 3, 1, 4)).astype(np.float32)
    for index, stream in enumerate(streams):
        np.save(tmp_path / f"{index}.npy", stream)
    partition = split(graph, ["dense"])
    samples = open_samples(tmp_path, graph, stream=True)
    quantize_parts(partition, samples, lambda part, samples: seen.append(list(samples)) or part)
    expected = [v["memory"] for stream in streams for v in run_parts(partition, [{"x": x} for x in stream])]
    np.testing.assert_allclose([sample.inputs["memory"] for sample in seen[0]], expected, atol=1e-6)
    assert [sample.resets for sample in seen[1]] == [True, False, False] * 2
