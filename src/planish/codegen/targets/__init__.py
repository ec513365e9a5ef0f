"""The instruction sets."""
