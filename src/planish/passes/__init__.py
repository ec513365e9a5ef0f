"""Rewrites that keep a graph's function."""
