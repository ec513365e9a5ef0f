"""Kernels for the Cortex-M cores that compute in general registers."""
