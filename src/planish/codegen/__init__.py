"""C from a graph."""

from planish.codegen.program import Program, Settings, generate

__all__ = ["Program", "Settings", "generate"]
