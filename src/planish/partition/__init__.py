"""Subgraphs, and conversion at their boundaries."""
