"""Finds a compiler, builds, and loads or emulates generated C."""
