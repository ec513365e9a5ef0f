"""Resource variables, and the operators that call other subgraphs."""

from collections.abc import Sequence

from planish.formats.tflite.layer import Layer
from planish.formats.tflite.tensors import Refusal, support
from planish.ir.graph import require
from planish.ir.ops.elementwise import Select
from planish.ir.tensor import BOOL, INT32, Tensor

_MOST_TURNS = 1024


def _call(layer: Layer, option: str, arguments: Sequence[Tensor]) -> list[Tensor]:
    return layer.scope.call(layer.scope, layer.option(option), arguments)


def variable_handle(layer: Layer) -> Tensor:
    key = (layer.option("container", b""), layer.option("shared_name", b""))
    return layer.scope.variables.handles.setdefault(key, Tensor.constant(layer.name, 0, INT32))


def _handle(layer: Layer) -> Tensor:
    handle = layer.input(0)
    support(handle in layer.scope.variables.handles.values(), "its variable is not named by VAR_HANDLE")
    return handle


def read_variable(layer: Layer) -> Tensor:
    support(not layer.scope.is_resized, "variables cannot follow --shape")
    return layer.scope.variables.read(_handle(layer), layer.output())


def assign_variable(layer: Layer) -> list[Tensor]:
    layer.scope.variables.written[_handle(layer)] = layer.input(1)
    return []


def call_once(layer: Layer) -> list[Tensor]:
    """What the subgraph assigns is the state after a reset."""
    variables = layer.scope.variables
    earlier, variables.written = variables.written, {}
    _call(layer, "init_subgraph_index", [])
    initial, variables.written = variables.written, earlier
    support(all(value.is_constant for value in initial.values()), "it computes a first value at run time")
    support(initial.keys().isdisjoint([*earlier, *variables.current]), "it sets a variable already in use")
    variables.initial.update(initial)
    return []


def _condition(layer: Layer, results: Sequence[Tensor]) -> Tensor:
    require([(t.dtype, t.size) for t in results] == [(BOOL, 1)], "its condition is not one boolean")
    return layer.reshape(results[0], ())


def branch(layer: Layer) -> list[Tensor]:
    """Where the condition is known only at run time, both branches run and their results are chosen from."""
    condition, arguments = _condition(layer, layer.inputs()[:1]), layer.inputs()[1:]
    options = ("then_subgraph_index", "else_subgraph_index")
    if condition.is_constant:
        layer.ignore(*options)
        return _call(layer, options[0] if condition.data else options[1], arguments)
    variables, outcomes = layer.scope.variables, []
    before = variables.written
    for option in options:
        variables.written = dict(before)
        outcomes.append((_call(layer, option, arguments), variables.written))
    (then_results, then_written), (else_results, else_written) = outcomes
    require(len(then_results) == len(else_results), "its branches give different numbers of results")

    def choose(then: Tensor, otherwise: Tensor) -> Tensor:
        support(then.shape == otherwise.shape, "its branches give different shapes")
        if then is otherwise:
            return then
        return layer.add(Select(), condition, then, layer.relabel(otherwise, then))

    variables.written = dict(before)
    for variable, value in (then_written | else_written).items():
        then, otherwise = (
            w.get(variable) or variables.read(variable, value) for w in (then_written, else_written)
        )
        variables.written[variable] = choose(then, otherwise)
    return list(map(choose, then_results, else_results))


def loop(layer: Layer) -> list[Tensor]:
    """Unrolls the loop."""
    layer.ignore("body_subgraph_index")
    values = layer.inputs()
    for _ in range(_MOST_TURNS + 1):
        condition = _condition(layer, _call(layer, "cond_subgraph_index", values))
        support(condition.is_constant, "its number of turns is known only at run time")
        if not condition.data:
            return values
        values = _call(layer, "body_subgraph_index", values)
    raise Refusal(f"it turns more often than the limit of {_MOST_TURNS:,}")
