"""From a float graph and calibration data to an integer graph."""

from dataclasses import dataclass
from typing import Any

from planish.data import Samples
from planish.errors import PlanishError
from planish.ir.graph import Graph
from planish.ir.selection import select_layers
from planish.quant.conversion import convert
from planish.quant.options import QuantizeOptions, RangeMethod
from planish.quant.profiles import Profile
from planish.quant.profiling import profile_graph, require_float
from planish.quant.ranges import choose_ranges


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    notes: dict[str, Any]
    """What was chosen and measured, in JSON's types."""


def quantize_graph(
    graph: Graph, samples: Samples | None, profile: Profile | None, options: QuantizeOptions
) -> Quantized:
    require_float(graph)
    kept = select_layers(graph, options.keep_float)
    if profile is not None:
        profile.require_model(graph)
    elif samples is not None:
        profile = profile_graph(graph, samples)
    else:
        raise PlanishError("Quantizing needs calibration data. Give --calib DATA or --profile FILE.")
    method = RangeMethod.MINMAX if options.ranges == RangeMethod.AUTO else options.ranges
    quantized = convert(graph, choose_ranges(graph, profile, method, options), options, kept)
    return Quantized(quantized, {"warnings": []})
