"""Subgraphs, and conversion at their boundaries."""

from planish.partition.boundary import Boundary, Port
from planish.partition.calibration import quantize_parts
from planish.partition.splitting import Partition, Subgraph, split

__all__ = ["Boundary", "Partition", "Port", "Subgraph", "quantize_parts", "split"]
