"""Copies a band of input rows into the scratch, padded, and in the type that is multiplied."""

from planish.codegen.code import c_type, linear
from planish.codegen.frame import Frame, Operand
from planish.codegen.kernels.vector.tiling import Tiling


def stage_rows(frame: Frame, tiling: Tiling, source: Operand, top: str, rows: int | str) -> None:
    """Fills `staged` with what `rows` output rows from `top` on read."""
    layer, products, code = tiling.layer, tiling.products, frame.code
    window, stride = layer.window, layer.window.strides[0]
    left = window.padding[1][0] * layer.channels
    reached = (layer.out_width - 1) * window.strides[1] + window.extent(1) - window.padding[1][0]
    count = max(0, min(layer.width, reached)) * layer.channels

    def fill(start: int, stop: int) -> None:
        if start < stop:
            code(
                f"for (int32_t i = {start}; i < {stop}; i++) line[i] = {layer.zero_point + products.offset};"
            )

    stop = (
        tiling.staged_rows(rows)
        if isinstance(rows, int)
        else linear((rows, stride), window.extent(0) - stride)
    )
    with code.loop("r", 0, str(stop)) as r:
        code(f"{c_type(products.staged)} *const line = {linear('staged', (r, tiling.pitch))};")
        code(f"const int32_t iy = {linear((top, stride), r, -window.padding[0][0])};")
        if window.padding[0] != (0, 0):
            with code.block(f"if (iy < 0 || iy >= {layer.height})"):
                fill(0, tiling.pitch)
                code("continue;")
        elif source.ring == 1:
            code("(void)iy;")
        fill(0, left)
        if products.staged == layer.dtype:
            code(f"memcpy({linear('line', left)}, {source.row('iy')}, {count * layer.dtype.itemsize});")
        else:
            code(f"{products.name}_stage({linear('line', left)}, {source.row('iy')}, {count});")
        if window.padding[1][1]:
            fill(left + layer.width * layer.channels, tiling.pitch)
