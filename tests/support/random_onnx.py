"""Seeded random ONNX graphs, and their comparison with ONNX Runtime."""

import numpy as np
from onnx import helper

from planish.ir.interpreter import run
from tests.support import random_layers
from tests.support.compiled import run_compiled
from tests.support.node_cases import Case, merged, merged_faults
from tests.support.onnx_models import imported, make_model, run_onnx_runtime

OPSETS = (7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 21)
MOST_ELEMENTS = 6000
TOLERANCE = 2e-4
"""Of the largest expected magnitude, for every element."""


class Sketch:
    """A growing model. ONNX Runtime computes each tensor as it is added, so every shape is its own."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick(*OPSETS)
        self.nodes, self.constants = [], {}
        rank = self.pick(2, 3, 3, 4, 4, 4, 4, 5)
        shape = [self.pick(1, 1, 1, 2), self.pick(1, 2, 3, 4, 8, 12), *self.integers(1, 12 - rank, rank - 2)]
        self.values = {"x": self.normal(*shape)}

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def normal(self, *shape, gain=1.0):
        return np.asarray(self.random.standard_normal(shape) * gain, np.float32)

    def shape(self, name):
        return self.values[name].shape

    def axis(self, rank):
        """Negative axes arrived with opset 11."""
        return self.integer(-rank if self.opset >= 11 else 0, rank - 1)

    def since(self, opset, **attributes):
        return attributes if self.opset >= opset else {}

    def listed(self, operator, source, input_since, attributes=None, outputs=1, **lists):
        """A node whose lists of integers were attributes before they became inputs."""
        if self.opset < input_since:
            return self.node(operator, source, outputs=outputs, **lists, **(attributes or {}))
        operands = (np.array(values, np.int64) for values in lists.values())
        return self.node(operator, source, *operands, outputs=outputs, **(attributes or {}))

    def node(self, operator, *operands, outputs=1, **attributes):
        """Adds a node on tensor names and constants, and returns the name of one of its outputs."""
        names = [self._name(operand) for operand in operands]
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        node = helper.make_node(operator, names, results, **attributes)
        given = {name: self.values[name] for name in names if name in self.values}
        constants = {name: self.constants[name] for name in names if name in self.constants}
        try:
            computed = run_onnx_runtime(make_model([node], given, results, constants, self.opset), given)
        except Exception:
            raise random_layers.Unsuitable from None
        for value in computed.values():
            random_layers.suits(0 < value.size <= MOST_ELEMENTS and np.all(np.abs(value) < 1e3))
        self.values |= computed
        self.nodes.append(node)
        return self.pick(*results)

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        self.constants[f"c{len(self.constants)}"] = np.asarray(operand)
        return f"c{len(self.constants) - 1}"


def random_model(seed):
    """A model of up to eight layers, its input and its expected outputs."""
    sketch = Sketch(seed)
    layers = sketch.integer(2, 8)
    reached = ["x"]
    while len(reached) <= layers:
        try:
            source = reached[-1] if sketch.random.random() < 0.85 else sketch.pick(*reached)
            reached.append(sketch.pick(*random_layers.LAYERS)(sketch, source, reached))
        except random_layers.Unsuitable:
            continue
    outputs = list(dict.fromkeys([reached[-1], sketch.pick(*reached[1:])]))
    inputs = {"x": sketch.values["x"]}
    model = make_model(sketch.nodes, inputs, outputs, sketch.constants, sketch.opset)
    return model, inputs, {name: sketch.values[name] for name in outputs}


def random_case(seed):
    model, inputs, expected = random_model(seed)
    peak = max(1.0, *(np.abs(values).max() for values in expected.values()))
    return Case(f"seed {seed}", imported(model), inputs, expected, rtol=0, atol=TOLERANCE * peak)


def interpreter_faults(cases):
    return [fault for case in cases if (fault := case.fault(run(case.graph, case.inputs)))]


def compiled_faults(cases, target, **options):
    graph, inputs = merged(cases)
    (outputs,) = run_compiled(graph, target, [inputs], **options)
    return merged_faults(cases, outputs)
