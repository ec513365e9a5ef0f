import numpy as np

from planish.ir.ops.movement import Reshape, Transpose
from planish.passes.views import apply_view, count_transposes, invert, shorten


def test_a_shortened_view_moves_every_element_to_the_same_place():
    random = np.random.default_rng(0)

    def random_shape():
        shape = [1] * random.integers(1, 6)
        for factor in (2, 2, 2, 3, 3):
            shape[random.integers(len(shape))] *= factor
        return tuple(shape)

    for _ in range(1500):
        source = expected = np.arange(72).reshape(random_shape())
        view = ()
        for reshapes in random.random(random.integers(1, 6)) < 0.4:
            order = tuple(random.permutation(expected.ndim).tolist())
            view += (Reshape(random_shape()) if reshapes else Transpose(order),)
            expected = expected.reshape(view[-1].shape) if reshapes else expected.transpose(order)
        short = shorten(source.shape, view)
        np.testing.assert_array_equal(apply_view(source, short), expected, strict=True)
        np.testing.assert_array_equal(apply_view(expected, invert(source.shape, view)), source, strict=True)
        assert count_transposes(short) <= count_transposes(view)


def test_moving_axes_of_size_one_is_a_reshape():
    assert shorten((1, 1, 1, 8), (Transpose((0, 3, 1, 2)),)) == (Reshape((1, 8, 1, 1)),)
