"""C from a graph."""
