"""From a graph to layers with kernels, and to the problem that the planner solves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from planish.codegen.frame import Kernel
from planish.codegen.kernels.table import portable_kernel
from planish.codegen.pattern import Pattern, pattern
from planish.codegen.targets.target import Goal, Target
from planish.ir.graph import Graph, Node
from planish.ir.ops.movement import Broadcast, Reshape
from planish.ir.tensor import Tensor
from planish.plan.task import Access, Buffer, Problem, Reach, Task


@dataclass(frozen=True)
class Layer:
    node: Node
    pattern: Pattern
    tuned: Kernel
    plain: Kernel


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    """Its results all lie in the arena."""
    layers: Mapping[Task, Layer]
    buffers: Mapping[Tensor, Buffer]
    problem: Problem


def lower(graph: Graph, target: Target, goal: Goal) -> Lowered:
    graph = _copy_borrowed_results(graph)
    buffers = {tensor: Buffer(tensor.name, tensor.nbytes) for tensor in graph.sources}
    layers = {}
    for node in graph.nodes:
        if isinstance(node.op, Reshape) and node.input in buffers:
            buffers[node.output] = buffers[node.input]
            continue
        buffers.update({tensor: Buffer(tensor.name, tensor.nbytes) for tensor in node.outputs})
        if any(tensor.size for tensor in node.outputs):
            plain = portable_kernel(node, goal)
            tuned = next((kernel for choose in target.choosers if (kernel := choose(node, goal))), plain)
            layer = Layer(node, pattern(node), tuned, plain)
        else:
            nothing = Kernel(lambda frame: None)
            layer = Layer(node, Pattern(), nothing, nothing)
        layers[_task(layer, buffers, target)] = layer
    problem = Problem(
        tuple(layers),
        inputs=tuple(buffers[tensor] for tensor in graph.inputs.values()),
        outputs=tuple(buffers[tensor] for tensor in graph.outputs.values()),
        states={buffers[state.current]: buffers[state.next] for state in graph.states},
        alignment=max(target.alignment, *(tensor.dtype.itemsize for tensor in buffers)),
    )
    return Lowered(graph, layers, buffers, problem)


def _task(layer: Layer, buffers: Mapping[Tensor, Buffer], target: Target) -> Task:
    node, cut = layer.node, layer.pattern
    if cut.batch > 1:
        cut = Pattern()
    reads = [Access(buffers[t], cut.reads.get(i, Reach())) for i, t in enumerate(node.inputs) if t in buffers]
    writes = [Access(buffers[t], Reach() if i else cut.write) for i, t in enumerate(node.outputs)]
    # An input that the layer also reads in another way would change under it.
    unsafe = {buffers.get(t) for i, t in enumerate(node.inputs) if i not in cut.in_place}
    return Task(
        node.name,
        tuple(reads),
        tuple(writes),
        rows=cut.rows,
        scratch=max(layer.tuned.scratch, layer.plain.scratch),
        carry=cut.carry,
        in_place=tuple(b for i in cut.in_place if (b := buffers.get(node.inputs[i])) and b not in unsafe),
        step=layer.tuned.step,
        work=node.macs + target.element_cost * max(tensor.size for tensor in (node.input, node.output)),
        call_cost=target.call_cost if layer.tuned.call_cost is None else layer.tuned.call_cost,
    )


def _copy_borrowed_results(graph: Graph) -> Graph:
    """Copies each result that has no bytes of its own: a constant, or a state that the run will update."""
    nodes = list(graph.nodes)
    states = {state.current for state in graph.states}

    def origin(tensor: Tensor) -> Tensor:
        while (node := graph.producers.get(tensor)) and isinstance(node.op, Reshape):
            tensor = node.input
        return tensor

    def owned(tensor: Tensor) -> Tensor:
        if not tensor.is_constant and origin(tensor) not in states:
            return tensor
        copy = replace(tensor, name=f"{tensor.name}/copy{len(nodes)}", value=None)
        nodes.append(Node(copy.name, Broadcast(tensor.shape), (tensor,), (copy,)))
        return copy

    outputs = {name: owned(tensor) for name, tensor in graph.outputs.items()}
    updates = tuple(replace(state, next=owned(state.next)) for state in graph.states)
    return replace(graph, nodes=tuple(nodes), outputs=outputs, states=updates)
