"""One way to quantize a graph: everything that conversion needs, apart from the options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from planish.ir.graph import Graph
from planish.quant.conversion import convert
from planish.quant.equalization import Equalized
from planish.quant.grids import Range
from planish.quant.options import QuantizeOptions
from planish.quant.profiles import Profile
from planish.quant.ranges import choose_ranges


@dataclass(frozen=True)
class Recipe:
    original: Graph
    profile: Profile
    options: QuantizeOptions
    method: str
    """How ranges are chosen; never `auto`."""
    headroom: float = 1
    kept: frozenset[str] = frozenset()
    """The layers that stay float by request or by measurement."""
    equalized: Equalized | None = None
    equalized_profile: Profile | None = None
    """Without it, only the extremes of the scaled activations are known."""

    @property
    def reference(self) -> Graph:
        """The float graph that is converted."""
        return self.equalized.graph if self.equalized else self.original

    @cached_property
    def ranges(self) -> dict[str, Range]:
        factors = self.equalized.factors if self.equalized else {}
        plain = self.profile.tensors.keys() - factors.keys()
        ranges = choose_ranges(self.original, self.profile, plain, self.method, self.options)
        if self.equalized_profile:
            ranges |= choose_ranges(self.original, self.equalized_profile, factors, self.method, self.options)
        else:
            ranges |= {
                name: Range.of(self.profile.tensors[name].channels * own) for name, own in factors.items()
            }
        return {name: span * self.headroom for name, span in ranges.items()}

    def convert(self, also_kept: frozenset[str] = frozenset()) -> Graph:
        """The integer graph, with weights rounded to nearest."""
        return convert(self.reference, self.ranges, self.options, self.kept | also_kept)

    def with_wide_weights(self) -> Recipe:
        """The same with 8-bit weights, whose rounding does not drown the error of the activations."""
        return replace(self, options=replace(self.options, weight_bits=8, layer_bits={}))
