"""TensorFlow Lite Micro, whose bits are the standard for integer results."""

from pathlib import Path

import numpy as np

from tests.support.environment import package


def _schema():
    return package("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")


def _bytes(model):
    return model if isinstance(model, bytes) else Path(model).read_bytes()


def _name(tensor):
    return tensor.name.decode()


def logits_name(model):
    """The tensor that a final softmax reads, or else the model's output. `outputs=` takes it."""
    schema = _schema()
    unpacked = schema.ModelT.InitFromPackedBuf(_bytes(model))
    graph = unpacked.subgraphs[0]
    last = graph.operators[-1]
    code = unpacked.operatorCodes[last.opcodeIndex]
    is_softmax = max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.SOFTMAX
    return _name(graph.tensors[last.inputs[0] if is_softmax else graph.outputs[0]])


class Oracle:
    """Runs a model, given as a path or as bytes, and carries its state from one run to the next.

    `outputs` names the tensors to give in place of the model's own outputs.
    """

    def __init__(self, model, outputs=()):
        data = _bytes(model)
        unpacked = _schema().ModelT.InitFromPackedBuf(data)
        graph = unpacked.subgraphs[0]
        if outputs:
            names = [_name(tensor) for tensor in graph.tensors]
            graph.outputs = [names.index(name) for name in outputs]
            builder = package("flatbuffers").Builder()
            builder.Finish(unpacked.Pack(builder), b"TFL3")
            data = bytes(builder.Output())
        self.inputs = [_name(graph.tensors[index]) for index in graph.inputs]
        self.outputs = [_name(graph.tensors[index]) for index in graph.outputs]
        self._interpreter = package("tflite_micro").runtime.Interpreter.from_bytes(data, arena_size=2**23)

    def reset(self):
        self._interpreter.reset()

    def run(self, inputs):
        """Outputs by name, from a dict by name or from the one input's array."""
        inputs = inputs if isinstance(inputs, dict) else {self.inputs[0]: inputs}
        for index, name in enumerate(self.inputs):
            self._interpreter.set_input(np.array(inputs[name], order="C"), index)
        self._interpreter.invoke()
        return {name: self._interpreter.get_output(index).copy() for index, name in enumerate(self.outputs)}
