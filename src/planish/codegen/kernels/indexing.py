"""Layers whose indices are only known when the model runs."""

from planish.codegen.code import linear
from planish.codegen.frame import Frame
from planish.codegen.kernels.copy import copy_unless_in_place
from planish.codegen.kernels.formulas import binary_formula, working_type
from planish.ir.ops.indexing import Scatter, TopIndices
from planish.ir.tensor import FLOAT32


def scatter(frame: Frame) -> None:
    node, code, output = frame.node, frame.code, frame.output()
    assert isinstance(node.op, Scatter)
    (rows, width), dtype = node.input.shape, node.input.dtype
    frame.use("bounded_index")
    copy_unless_in_place(frame)
    with code.loop("n", 0, node.inputs[1].size) as n:
        row = f"planish_bounded_index({frame.input(1).pointer}[{n}], {rows})"
        code(f"{output.c_type} *const row = {output.pointer} + {row} * {width};")
        with code.loop("i", 0, width) as i:
            value = f"{frame.input(2).pointer}[{linear((n, width), i)}]"
            if node.op.combine:
                code(f"const {working_type(dtype)} a = row[{i}], b = {value};")
                value = f"({output.c_type})({binary_formula(frame, node.op.combine, dtype)})"
            code(f"row[{i}] = {value};")


def top_indices(frame: Frame) -> None:
    """An insertion sort that keeps only the best, which suits the few that networks ask for."""
    node, code, source = frame.node, frame.code, frame.input()
    assert isinstance(node.op, TopIndices)
    depth, count = node.input.shape[-1], node.op.count
    high, low = ("value", "other") if node.op.largest else ("other", "value")
    beats = f"{high} > {low}"
    if node.input.dtype == FLOAT32:
        beats += f" || ({high} != {high} && {low} == {low})"
    with code.loop("n", 0, node.input.size // depth) as n:
        code(f"""
            const {source.c_type} *const row = {linear(source.pointer, (n, depth))};
            int64_t *const best = {linear(frame.output().pointer, (n, count))};
            for (int32_t i = 0; i < {depth}; i++) {{
                int32_t place = i < {count} ? i : {count};
                for (; place > 0; place--) {{
                    const {source.c_type} value = row[i], other = row[best[place - 1]];
                    if (!({beats})) {{
                        break;
                    }}
                    if (place < {count}) {{
                        best[place] = best[place - 1];
                    }}
                }}
                if (place < {count}) {{
                    best[place] = i;
                }}
            }}
        """)
