"""From a graph to standard ONNX. Quantized layers stand between DequantizeLinear and QuantizeLinear."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import onnx
from onnx import helper

from planish.formats.onnx import stored
from planish.formats.onnx.functions import type_of
from planish.formats.onnx.writer import elementwise, fixed_point, foreign, layers, movement, recurrent
from planish.formats.onnx.writer.values import Values
from planish.ir.builder import Names
from planish.ir.graph import Graph, Op
from planish.ir.ops.dot import Conv, Dense, MatMul
from planish.ir.ops.elementwise import Binary, Select
from planish.ir.ops.fixed_point import Bilinear, L2Normalize, LogSoftmax8, Quotient, Softmax16, Squash
from planish.ir.ops.foreign import Foreign
from planish.ir.ops.indexing import Scatter, TopIndices
from planish.ir.ops.integer_recurrent import IntegerLstm, IntegerSvdf
from planish.ir.ops.interpolate import Interpolate
from planish.ir.ops.movement import Broadcast, Concat, Gather, Pad, Paste, Reshape, Slice, Transpose
from planish.ir.ops.recurrent import Recurrent
from planish.ir.ops.reduce import ArgReduce, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Cast, Clip, Dequantize, Quantize, Requantize, Table, Unary
from planish.ir.tensor import Tensor

IR_VERSION = 10
_MOVES = frozenset({"Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})

WRITERS: Mapping[type[Op], Callable[..., None]] = {
    Conv: layers.write_conv,
    Dense: layers.write_dense,
    MatMul: layers.write_matmul,
    Pool: layers.write_pool,
    Reduce: layers.write_reduce,
    ArgReduce: layers.write_arg_reduce,
    Softmax: layers.write_softmax,
    Binary: elementwise.write_binary,
    Select: elementwise.write_select,
    Unary: elementwise.write_unary,
    Clip: elementwise.write_clip,
    Requantize: elementwise.write_clip,
    Quantize: elementwise.write_conversion,
    Dequantize: elementwise.write_conversion,
    Cast: elementwise.write_cast,
    Table: elementwise.write_table,
    Reshape: movement.write_reshape,
    Transpose: movement.write_transpose,
    Slice: movement.write_slice,
    Broadcast: movement.write_broadcast,
    Paste: movement.write_paste,
    Concat: movement.write_concat,
    Pad: movement.write_pad,
    Gather: movement.write_gather,
    Scatter: movement.write_scatter,
    TopIndices: layers.write_top_indices,
    Interpolate: layers.write_interpolate,
    Recurrent: recurrent.write_recurrent,
    Squash: fixed_point.write_squash,
    Softmax16: fixed_point.write_softmax16,
    LogSoftmax8: fixed_point.write_log_softmax8,
    L2Normalize: fixed_point.write_l2_normalize,
    Quotient: fixed_point.write_quotient,
    Bilinear: fixed_point.write_bilinear,
    IntegerLstm: recurrent.write_integer_lstm,
    IntegerSvdf: recurrent.write_integer_svdf,
    Foreign: foreign.write_foreign,
}


def write_onnx(graph: Graph, notes: Mapping[str, Any] | None = None) -> onnx.ModelProto:
    """A model that any ONNX runtime runs, and from whose metadata `read_stored` gets this very graph.

    Each state becomes an input and an output, which follow the graph's own.
    """
    inputs, outputs = _ports(graph)
    values = Values([*inputs, *outputs])
    for name, tensor in inputs.items():
        values.hold(tensor, name)
    for node in graph.nodes:
        values.layer = node.name
        WRITERS[type(node.op)](values, node, node.op)
    _name_outputs(values, outputs)
    _pair_moves(values, outputs)
    body = helper.make_graph(
        values.nodes, "planish", _declared(values, inputs), _declared(values, outputs), values.initializers
    )
    opsets = [helper.make_opsetid(*entry) for entry in values.opsets.items()]
    version = max(IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model = helper.make_model(
        body, opset_imports=opsets, functions=values.functions, ir_version=version, producer_name="planish"
    )
    stored.describe(model, graph, values.placements, values.scale_initializers, notes or {})
    return model


def _ports(graph: Graph) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    names = Names()
    for name in {**graph.inputs, **graph.outputs}:
        names.claim(name)
    inputs = {names.claim(state.current.name): state.current for state in graph.states}
    outputs = {names.claim(state.next.name): state.next for state in graph.states}
    return {**graph.inputs, **inputs}, {**graph.outputs, **outputs}


def _name_outputs(values: Values, outputs: Mapping[str, Tensor]) -> None:
    """Renames the value behind each output, or copies it where it has to keep another name."""
    computed = {name for node in values.nodes for name in node.output}
    renamed: dict[str, str] = {}
    for name, tensor in outputs.items():
        values.layer, count = name, len(values.nodes)
        value = values.stored(tensor)
        if value not in renamed and (value in computed or (len(values.nodes) > count)):
            renamed[value] = name
        elif value != name:
            renamed[values.add("Identity", value)] = name
    for node in values.nodes:
        for side in (node.input, node.output):
            side[:] = [renamed.get(value, value) for value in side]


def _pair_moves(values: Values, outputs: Collection[str]) -> None:
    """Puts dequantized numbers back on their grid after they were only moved, which changes none.

    ONNX Runtime would otherwise insert that pair itself, in a form that it then fails to load on x86.
    """
    nodes, values.nodes = values.nodes, []
    real = {*outputs, *(name for node in nodes if node.op_type != "QuantizeLinear" for name in node.input)}
    signed = {t.name for t in values.initializers if t.data_type == onnx.TensorProto.INT8 and not t.dims}
    grids: dict[str, list[str]] = {}
    for node in nodes:
        values.nodes.append(node)
        if node.op_type == "DequantizeLinear" and node.input[2] in signed:
            grids[node.output[0]] = node.input[1:]
        elif node.op_type in _MOVES and node.input[0] in grids and node.output[0] in real:
            values.layer, result, grid = node.name, node.output[0], grids[node.input[0]]
            node.output[0] = values.fresh(node.name)
            values.add("DequantizeLinear", values.add("QuantizeLinear", node.output[0], *grid), *grid)
            values.nodes[-1].output[0], grids[result] = result, grid


def _declared(values: Values, ports: Mapping[str, Tensor]) -> list[onnx.ValueInfoProto]:
    types = {name: values.foreign_types.get(tensor, type_of(tensor)) for name, tensor in ports.items()}
    return [
        onnx.ValueInfoProto(name=name, type=kind if kind.ByteSize() else None) for name, kind in types.items()
    ]
