"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from planish.formats import read_model
from planish.ir.interpreter import run
from planish.ir.ops.foreign import require_supported
from planish.passes import simplify


def make_model(nodes, inputs, outputs=("y",), constants=None, opset=13, **fields):
    """`inputs` maps names to example arrays, or to the shapes of float inputs. Output types are left open."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(given.dtype), given.shape)
        if isinstance(given, np.ndarray)
        else helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given)
        for name, given in inputs.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()]
    graph = helper.make_graph(
        nodes, "test", ports, [onnx.ValueInfoProto(name=n) for n in outputs], initializers
    )
    domains = {node.domain for node in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **fields)


def run_onnx_runtime(model, inputs):
    """Node by node, since its own rewrites are no part of the standard."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))


def imported(model, **options):
    return simplify(require_supported(read_model(model, **options)))


def run_node(operator, source, *constants, opset=13, **attributes):
    """Planish's result for one node whose further inputs are constants; None omits one."""
    values = {f"c{index}": value for index, value in enumerate(constants) if value is not None}
    names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
    node = helper.make_node(operator, ["x", *names], ["y"], **attributes)
    return run(imported(make_model([node], {"x": source}, constants=values, opset=opset)), {"x": source})["y"]
