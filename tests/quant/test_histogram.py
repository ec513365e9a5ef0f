import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planish.errors import PlanishError
from planish.quant import Histogram, QuantizeOptions
from planish.quant.grids import Range, activation_grid

batches = st.lists(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), max_size=8).map(np.float32),
    max_size=5,
)


def histogram_of(*parts, bins=2048):
    histogram = Histogram(bins)
    for part in parts:
        histogram.update(part)
    return histogram


@given(batches, st.sampled_from([2, 3, 16, 2048]))
def test_counts_do_not_depend_on_order_batching_or_merging(parts, bins):
    whole = histogram_of(np.concatenate([np.float32([]), *parts]), bins=bins)
    merged = Histogram(bins)
    for part in parts:
        merged = histogram_of(part, bins=bins).merge(merged)
    assert whole == merged == histogram_of(*parts, bins=bins) == histogram_of(*parts[::-1], bins=bins)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("scale", [3, 10_000])
def test_counts_are_numpys_for_the_same_edges(dtype, scale):
    values = (np.random.default_rng(0).uniform(-1, 2, 70_000) * scale).astype(dtype)
    histogram = histogram_of(*np.array_split(values[np.argsort(np.abs(values))], 7), bins=100)
    np.testing.assert_array_equal(histogram.counts, np.histogram(values, histogram.edges)[0])
    assert (histogram.minimum, histogram.maximum) == (values.min(), values.max())
    assert np.count_nonzero(histogram.counts) >= 5


@pytest.mark.parametrize(
    "parts", [[[0, 0, 0], [1, 2]], [[0, 0]], [[7.5] * 4], [[-1e-10, 1e-10], [-1, 1]], [[-1e-45], [3e38]]]
)
def test_degenerate_batches_lose_no_count_and_give_a_positive_scale(parts):
    histogram = histogram_of(*map(np.float32, parts))
    assert histogram.counts.sum() == len(list(itertools.chain(*parts)))
    assert np.all(np.diff(histogram.edges) > 0)
    assert activation_grid(Range.of([histogram.minimum, histogram.maximum]), QuantizeOptions()).scale > 0


def test_twenty_million_equal_values_are_counted_exactly():
    assert histogram_of(np.full(20_000_001, 0.5, np.float32)).counts.max() == 20_000_001


def test_merging_leaves_both_parts_as_they_were():
    left, right = histogram_of([1, 2]), histogram_of([-50])
    assert left.merge(right).counts.sum() == 3
    assert (left, right) == (histogram_of([1, 2]), histogram_of([-50]))


def test_rescaling_spreads_counts_by_overlap():
    histogram = Histogram.from_counts([10, 20, 30, 40], 0, 4)
    assert histogram.rescale(0, 4, 2).counts.tolist() == [30, 70]
    assert histogram.rescale(-1.5, 4.5, 3).counts.tolist() == [5, 40, 55]
    assert histogram.rescale(-1.5, 4.5, 3).edges.tolist() == [-1.5, 0.5, 2.5, 4.5]


def test_rescaling_to_a_narrower_range_puts_the_tails_in_the_edge_bins():
    assert Histogram.from_counts([10, 20, 30, 40], 0, 4).rescale(1, 3, 4).counts.tolist() == [20, 10, 15, 55]
    values = np.random.default_rng(0).normal(size=9_999)
    assert histogram_of(values).rescale(-0.3, 0.7, 7).counts.sum() == values.size


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: histogram_of([1, np.nan]), "NaN"),
        (lambda: histogram_of([-np.inf]), "infinity"),
        (lambda: Histogram(1), "at least 2"),
        (lambda: Histogram(4).merge(Histogram(8)), "4 and 8"),
        (lambda: histogram_of([1]).rescale(0, 1, 4).update([1]), "read-only"),
        (lambda: Histogram(2).merge(Histogram.from_counts([1, 2], 0, 1)), "read-only"),
        (lambda: Histogram.from_counts([1, -2], 0, 1), "below zero"),
        (lambda: histogram_of([1]).rescale(1, 1, 4), "cannot span"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(PlanishError, match=message):
        misuse()
