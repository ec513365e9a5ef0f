"""The options that say how DATA becomes samples."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from planish.ir.graph import Preprocessing

log = logging.getLogger("planish")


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

    def warn_of_dropping(self, saved: Preprocessing | None) -> None:
        """Any one of the three options replaces all that were saved, which a user may not expect."""
        if saved is None or self.preprocessing is None:
            return
        dropped = {
            "--mean": self.mean is None and any(saved.mean),
            "--std": self.std is None and set(saved.std) != {1},
            "--bgr": not self.bgr and saved.bgr,
        }
        if any(dropped.values()):
            missing = " or ".join(option for option, is_dropped in dropped.items() if is_dropped)
            log.warning(
                f"These options replace all of the saved {as_flags(saved)}, so no {missing} applies."
                " Repeat what you want to keep."
            )


def as_flags(preprocessing: Preprocessing) -> str:
    mean, std = (",".join(f"{n:g}" for n in numbers) for numbers in (preprocessing.mean, preprocessing.std))
    return f"--mean {mean} --std {std}" + " --bgr" * preprocessing.bgr
