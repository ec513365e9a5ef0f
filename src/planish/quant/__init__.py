"""Calibration, equalization and the conversion of float graphs to integer ones."""

from planish.quant.coverage import input_ranges, range_warnings
from planish.quant.equalization import Equalized, equalize_graph
from planish.quant.histogram import Histogram
from planish.quant.options import QuantizeOptions
from planish.quant.pipeline import Quantized, quantize_graph
from planish.quant.profiles import Profile
from planish.quant.profiling import cluster_executor, profile_graph

__all__ = [
    "Equalized",
    "Histogram",
    "Profile",
    "QuantizeOptions",
    "Quantized",
    "cluster_executor",
    "equalize_graph",
    "input_ranges",
    "profile_graph",
    "quantize_graph",
    "range_warnings",
]
