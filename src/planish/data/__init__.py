"""Samples from files and from memory, streamed."""

from planish.data.opening import DataSource, Labels, open_samples
from planish.data.samples import Sample, Samples

__all__ = ["DataSource", "Labels", "Sample", "Samples", "open_samples"]
