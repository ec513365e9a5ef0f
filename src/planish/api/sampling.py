"""The options that say how DATA becomes samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from planish.ir.graph import Preprocessing


class DataKeywords(TypedDict, total=False):
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    bgr: bool
    stream: bool


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    stream: bool = False

    @property
    def preprocessing(self) -> Preprocessing | None:
        """None where the user asked for none."""
        if self.mean is None and self.std is None and not self.bgr:
            return None
        mean, std = (
            tuple(np.array(default if given is None else given, float).ravel().tolist())
            for given, default in ((self.mean, 0), (self.std, 1))
        )
        return Preprocessing(mean, std, self.bgr)
