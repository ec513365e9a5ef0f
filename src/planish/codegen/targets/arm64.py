"""64-bit Arm with NEON, and with its dot product. A vector of int8 sums is a pair of registers."""

from planish.codegen.kernels.vector.chooser import VectorChooser
from planish.codegen.kernels.vector.hooks import Lanes, Products
from planish.codegen.targets.target import Target
from planish.ir.tensor import FLOAT32, INT8

_SUMS = Lanes("neon_int8", 8, INT8, registers=16, finish_cycles=6.0, has_high_multiply=True)
_PAIRS = Products("neon_pairs", _SUMS, unit=2, temporaries=1, cycles=2.0, load_cycles=1.0)
_DOT = Products("neon_dot", _SUMS, unit=4, cycles=1.0, load_cycles=1.0)
_WIDE = Products("neon_wide", _SUMS, unit=1)
_FLOAT = Products("neon_float", Lanes("neon_float", 4, FLOAT32, 32, 1.0), unit=1, staged=FLOAT32)
_GUARD = "defined(__GNUC__) && defined(__aarch64__) && defined(__ARM_NEON)"


def _target(
    name: str, description: str, dot: Products, flags: tuple[str, ...], features: tuple[str, ...], guard: str
) -> Target:
    return Target(
        name,
        description,
        "aarch64",
        # gcc's early scheduling stretches the life of a tile's registers until they spill.
        cflags=("-ftree-vectorize", "-fno-schedule-insns", *flags),
        features=features,
        choosers=(VectorChooser(dot, (_WIDE,), _FLOAT, (_FLOAT,), "neon_dot16"),),
        guard=guard,
        alignment=16,
        channel_multiple=8,
        call_cost=500.0,
        element_cost=16.0,
        ample_ram=1 << 20,
    )


ARM64 = _target("arm64", "64-bit Arm with NEON, such as a Raspberry Pi 4", _PAIRS, (), ("asimd",), _GUARD)
ARM64_DOTPROD = _target(
    "arm64-dotprod",
    "64-bit Arm with the dot product, such as a Raspberry Pi 5",
    _DOT,
    ("-march=armv8.2-a+dotprod",),
    ("asimd", "asimddp"),
    f"{_GUARD} && defined(__ARM_FEATURE_DOTPROD)",
)
