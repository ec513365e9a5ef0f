"""Which nodes of an ONNX graph are needed, and in what order they can run."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

import onnx

from planish.ir.graph import require


def reads(node: onnx.NodeProto) -> list[str]:
    """The names that a node reads, those that its subgraphs take from outside included."""
    names = [name for name in node.input if name]
    for graph in (g for attribute in node.attribute for g in (attribute.g, *attribute.graphs)):
        local = {value.name for value in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        inside = [*(name for inner in graph.node for name in reads(inner)), *(v.name for v in graph.output)]
        names += [name for name in inside if name not in local]
    return list(dict.fromkeys(names))


def running_order(nodes: Sequence[onnx.NodeProto], wanted: Iterable[str], given: Container[str]) -> list[int]:
    """The indices of the nodes that `wanted` needs, in the file's order as far as that can run."""
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            require(name not in producer, f"two nodes write tensor {name}")
            producer[name] = index

    def sources(names: Iterable[str]) -> set[int]:
        for name in names:
            require(name in producer or name in given, f"nothing computes tensor {name!r}")
        return {producer[name] for name in names if name in producer}

    waits_for: dict[int, set[int]] = {}
    readers = defaultdict(list)
    pending = list(sources(list(wanted)))
    while pending:
        if (index := pending.pop()) not in waits_for:
            waits_for[index] = sources(reads(nodes[index]))
            pending += waits_for[index]
            for source in waits_for[index]:
                readers[source].append(index)

    ready, order = sorted(index for index, waits in waits_for.items() if not waits), []
    while ready:
        order.append(index := heapq.heappop(ready))
        for reader in readers[index]:
            waits_for[reader].remove(index)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    stuck = [nodes[index].output[0] for index in sorted(waits_for) if waits_for[index]]
    require(not stuck, f"its graph has a cycle, so tensor {stuck[0] if stuck else ''} can never be computed")
    return order
