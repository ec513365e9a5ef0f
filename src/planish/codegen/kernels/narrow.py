"""Weights of fewer than 8 bits, end to end, for plain C."""

import numpy as np

from planish.codegen.code import Code
from planish.ir.tensor import Array


def pack_bits(values: Array, bits: int) -> Array:
    """The values' low bits end to end, the first in the lowest bits of the first byte."""
    planes = (values.reshape(-1, 1).astype(np.uint8) >> np.arange(bits, dtype=np.uint8)) & 1
    return np.packbits(planes, bitorder="little")


def fetchable(weights: Array, bits: int) -> Array:
    """Narrow weights packed for `fetch_narrow`, with a byte more so that it may always read two."""
    return np.append(pack_bits(weights, bits), np.uint8(0)) if bits <= 4 else weights


def fetch_narrow(code: Code, index: str, bits: int, count: int) -> list[str]:
    """Expressions for `count` packed weights from `index` on. They always lie within two bytes."""
    code(
        f"const int32_t bit = ({index}) * {bits};",
        "const int32_t packed = (weights[bit >> 3] | weights[(bit >> 3) + 1] << 8) >> (bit & 7);",
    )
    sign = 1 << (bits - 1)
    return [f"(((packed >> {n * bits} & {2 * sign - 1}) ^ {sign}) - {sign})" for n in range(count)]
