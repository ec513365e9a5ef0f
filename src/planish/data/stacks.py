"""Arrays whose first axis counts samples: matching them to a model's inputs, and reading their rows."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from planish.data.source import Record, Source
from planish.errors import PlanishError
from planish.ir.tensor import Array, DType, Shape, Tensor

DEFAULT_INPUT, LABELS = "x", "y"


class Stack(Protocol):
    """An array that need not be in memory."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def rows(self, count: int, rows: Sequence[int]) -> Iterator[Array]:
        """These ascending rows, of the `count` that the array is cut into."""
        ...


@dataclass(frozen=True)
class StackedSource(Source):
    inputs: Mapping[str, Stack]
    labels: Stack | None

    def read(self, rows: Sequence[int]) -> Iterator[Record]:
        labels = self.labels.rows(self.count, rows) if self.labels else itertools.repeat(None)
        columns = [stack.rows(self.count, rows) for stack in self.inputs.values()]
        for row, label, *values in zip(rows, labels, *columns, strict=False):
            index = None if label is None else _class_index(label.ravel())
            if label is not None and index is None:
                raise PlanishError(
                    f"The label of sample {self.describe(row)} is {label}. Labels are class numbers from 0;"
                    f" rename the array {LABELS!r} if it holds something else."
                )
            yield Record(dict(zip(self.inputs, values, strict=True)), index)


def _class_index(label: Array) -> int | None:
    """The class that a number or a one-hot row stands for."""
    if label.size > 1:
        return int(label.argmax()) if np.count_nonzero(label) == 1 == label.max() else None
    return int(label[0]) if label[0] >= 0 and float(label[0]).is_integer() else None


def array_names(name: str, available: Collection[str], inputs: Collection[str]) -> dict[str, str]:
    """The array that each input is found in."""
    if len(inputs) == 1 and DEFAULT_INPUT in available and not set(inputs) <= set(available):
        return dict.fromkeys(inputs, DEFAULT_INPUT)
    for wanted in inputs:
        if wanted not in available:
            alternative = f" or {DEFAULT_INPUT!r}" if len(inputs) == 1 and wanted != DEFAULT_INPUT else ""
            raise PlanishError(
                f"{name} has no array for the input {wanted!r}; it holds {sorted(available)}."
                f" Name the array {wanted!r}{alternative}."
            )
    return {wanted: wanted for wanted in inputs}


def only_input(name: str, inputs: Collection[str]) -> str:
    if len(inputs) != 1:
        raise PlanishError(
            f"{name} can fill one input, but the model has {len(inputs)}: {list(inputs)}."
            " Give an .npz file, or in Python a dict, with an array named after each."
        )
    return next(iter(inputs))


def stacked_source(
    name: str, stacks: Mapping[str, Stack], labels: Stack | None, inputs: Mapping[str, Tensor]
) -> StackedSource:
    counts = {key: _sample_count(name, stack, key, inputs[key].shape) for key, stack in stacks.items()}
    if len(set(counts.values())) != 1:
        raise PlanishError(
            f"{name} needs as many samples for each input as for the others, but has {counts}."
        )
    count = next(iter(counts.values()))
    if labels is not None and not _could_be_labels(labels, count):
        labels = None
    return StackedSource(name, count, labels is not None, stacks, labels)


def _could_be_labels(labels: Stack, count: int) -> bool:
    return labels.dtype.kind in "biuf" and (labels.shape[:1] or (1,)) == (count,) and 0 not in labels.shape


def _sample_count(name: str, stack: Stack, key: str, declared: Shape) -> int:
    """Axes of size 1 may be missing or extra, since they leave the order of the values as it is."""
    if stack.dtype.kind not in "biuf":
        raise PlanishError(f"{name} holds {stack.dtype} values for the input {key!r}. Save real numbers.")
    wanted = _without_ones(declared)
    if stack.shape and _without_ones(stack.shape[1:]) == wanted:
        return stack.shape[0]
    if _without_ones(stack.shape) == wanted:
        return 1
    inner = declared[1:] if declared[:1] == (1,) else declared
    expected = ", ".join(["samples", *map(str, inner)])
    transposed = sorted(_without_ones(stack.shape[1:])) == sorted(wanted)
    advice = "The data is in another layout: transpose it" if transposed else "Save it"
    raise PlanishError(
        f"{name} has shape {stack.shape}, but the input {key!r} has shape {declared}."
        f" {advice} as ({expected})."
    )


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
