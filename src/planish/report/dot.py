"""A graph in Graphviz's language."""

from planish.ir.graph import Graph
from planish.report.text import printable

LONGEST_LABEL = 200


def write_dot(graph: Graph) -> str:
    """Nodes are numbered, and the model's own names appear only inside quoted labels."""
    lines = [
        "digraph model {",
        '  node [shape=box, fontname="Helvetica"];',
        '  edge [fontname="Helvetica", fontsize=10];',
    ]
    sources = {tensor: f"source{index}" for index, tensor in enumerate(graph.sources)}
    names = [*graph.inputs, *(state.current.name for state in graph.states)]
    lines += [f"  source{index} [shape=ellipse, label={_label(name)}];" for index, name in enumerate(names)]
    sources |= {tensor: f"layer{index}" for index, node in enumerate(graph.nodes) for tensor in node.outputs}
    edges = []
    for index, node in enumerate(graph.nodes):
        lines.append(f"  layer{index} [label={_label(node.name, node.kind)}];")
        edges += [(tensor, f"layer{index}") for tensor in dict.fromkeys(node.inputs)]
    for index, (name, tensor) in enumerate(graph.outputs.items()):
        lines.append(f"  output{index} [shape=ellipse, label={_label(name)}];")
        edges.append((tensor, f"output{index}"))
    edges += [(state.next, sources[state.current]) for state in graph.states]
    lines += [
        f"  {sources[tensor]} -> {reader} [label={_label(tensor.describe())}];"
        for tensor, reader in edges
        if tensor in sources
    ]
    return "\n".join([*lines, "}", ""])


def _label(*rows: str) -> str:
    # Graphviz reads backslash escapes and HTML entities inside labels.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(row[:LONGEST_LABEL]).translate(escapes) for row in rows) + '"'
