"""From a TFLite file to a verified graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from planish.errors import PlanishError, UnsupportedError
from planish.formats.tflite import tensors
from planish.formats.tflite.flatbuffer import FileTensor, Operator, Subgraph, decode
from planish.formats.tflite.layer import Layer, Scope
from planish.formats.tflite.operators import LOWERINGS
from planish.formats.tflite.tensors import Refusal, support
from planish.ir.builder import Builder
from planish.ir.graph import Graph, InvalidGraph, require
from planish.ir.ops.unary import Requantize
from planish.ir.tensor import Tensor
from planish.ir.verifier import verify


def read_tflite(
    data: bytes, *, shapes: Mapping[str, Sequence[int]] = MappingProxyType({}), outputs: Sequence[str] = ()
) -> Graph:
    """`shapes` binds the open dimensions of inputs; `outputs` names the tensors to cut the graph at."""
    subgraphs = decode(data)
    try:
        return verify(_read_graph(subgraphs, shapes, outputs))
    except InvalidGraph as fault:
        raise PlanishError(f"The TFLite model is not valid: {fault}. Export it again.") from None
    except Refusal as refusal:
        raise UnsupportedError(f"Planish cannot read this TFLite model: {refusal}.") from None


def _read_graph(
    subgraphs: Sequence[Subgraph], shapes: Mapping[str, Sequence[int]], cuts: Sequence[str]
) -> Graph:
    main, builder = subgraphs[0], Builder()
    inputs = {t.name: _bound_input(t, shapes.get(t.name)) for t in main.inputs}
    for name in shapes.keys() - inputs.keys():
        raise PlanishError(f"--shape names {name!r}, but the model's inputs are {', '.join(inputs)}.")
    scope = Scope(builder, is_resized=any(inputs[t.name].shape != t.shape for t in main.inputs))
    for declared in main.inputs:
        scope.values[declared] = _converted(builder, inputs[declared.name], tensors.inner(declared))
    for operator in main.operators:
        _lower(operator, scope)
    wanted = {name: _find_tensor(main, name) for name in cuts} or {t.name: t for t in main.outputs}
    outputs = {name: _converted(builder, scope.read(t), tensors.port(t)) for name, t in wanted.items()}
    return builder.finish(inputs, outputs)


def _bound_input(declared: FileTensor, given: Sequence[int] | None) -> Tensor:
    tensor = replace(tensors.port(declared), name=declared.name)
    pattern = ",".join("?" if a in declared.open_axes else str(size) for a, size in enumerate(tensor.shape))
    if given is None:
        if any(declared.open_axes):
            raise PlanishError(
                f"Input {declared.name!r} has open dimensions. Give --shape {declared.name}={pattern}."
            )
        return tensor
    fits = len(given) == tensor.rank and all(
        size > 0 if axis in declared.open_axes else size == tensor.shape[axis]
        for axis, size in enumerate(given)
    )
    if not fits:
        raise PlanishError(f"--shape gives {declared.name!r} the shape {tuple(given)}, but it is {pattern}.")
    return tensors.checked(tensor.with_shape(tuple(given)))


def _find_tensor(main: Subgraph, name: str) -> FileTensor:
    for declared in (*main.inputs, *(t for operator in main.operators for t in operator.outputs)):
        if name in (declared.name, tensors.short_name(declared)):
            return declared
    raise PlanishError(f"--outputs names {name!r}, which no layer computes. `planish inspect` lists them.")


def _converted(builder: Builder, tensor: Tensor, like: Tensor) -> Tensor:
    """Between a port's uint8 and the int8 inside."""
    if tensor.dtype == like.dtype:
        return tensor
    return builder.add(
        Requantize(), tensor, name=f"{like.name}/{like.dtype}", dtype=like.dtype, grid=like.grid
    )


def _lower(operator: Operator, scope: Scope) -> None:
    layer = Layer(operator, scope)
    try:
        support(operator.name in LOWERINGS, f"{operator.name} is not supported")
        lowered = LOWERINGS[operator.name](layer)
        support(not layer.unread_options, f"it sets {', '.join(sorted(layer.unread_options))}")
        results = [lowered] if isinstance(lowered, Tensor) else lowered
        require(len(results) == len(operator.outputs), f"it has {len(operator.outputs)} outputs")
        for index, (declared, result) in enumerate(zip(operator.outputs, results, strict=True)):
            scope.values[declared] = layer.relabel(result, layer.output(index))
    except InvalidGraph as fault:
        raise InvalidGraph(
            f"{operator.name} {layer.name}: {str(fault).removeprefix(f'{layer.name}: ')}"
        ) from None
