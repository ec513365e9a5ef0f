"""What an instruction set gives the vector kernels: C hooks, and figures for the cost model."""

from dataclasses import dataclass

from planish.ir.tensor import INT8, DType


@dataclass(frozen=True)
class Lanes:
    """A vector of sums, and the way from it to memory.

    `kernels/c/NAME.c` defines the type `NAME_sums` and the hooks `load` and `store`. For int8 it also has
    `load_scale`, `rescale`, `limit`, `narrow` and `add`; for float, `repeat`, `at_least` and `at_most`.
    """

    name: str
    count: int
    dtype: DType
    """Of the activations."""
    registers: int
    """How many vectors fit in registers."""
    finish_cycles: float
    """To take one vector of sums to memory."""
    has_high_multiply: bool = False
    """Whether the rounding Q31 multiply is an instruction. Otherwise the high-word form is used."""
    rescaled_order: tuple[int, int, int, int] = (0, 1, 2, 3)
    """The order in which `rescale` leaves each four lanes."""


@dataclass(frozen=True)
class Products:
    """A multiply-add in which each lane sums `unit` products.

    `kernels/c/NAME.c` defines the types `NAME_values` and `NAME_filter`, and the hooks `load_filter` and
    `multiply_add`. Convolutions also need `broadcast`, and `stage` where activations change their type;
    depthwise layers need `repeat`, and `interleave1` up to the unit. Winograd's method applies where the
    staged type is wider than a byte, and in int8 needs the lanes' `add_quarter`.
    """

    name: str
    lanes: Lanes
    unit: int
    staged: DType = INT8
    """The type in which activations are multiplied."""
    offset: int = 0
    """What the change to that type adds."""
    temporaries: int = 0
    """Registers that `multiply_add` needs for itself."""
    cycles: float = 0.5
    """For each multiply-add, when they are independent."""
    latency: float = 4.0
    filter_cycles: float = 0.0
    """Arithmetic that `load_filter` takes from the multiply-adds."""
    load_cycles: float = 0.5
