"""Builds generated C, then loads it natively or runs it under QEMU, and measures it."""
