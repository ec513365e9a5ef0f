"""Samples from files and from memory, streamed."""

from planish.data.opening import DataSource, open_samples
from planish.data.samples import Sample, Samples

__all__ = ["DataSource", "Sample", "Samples", "open_samples"]
