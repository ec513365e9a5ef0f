"""Labels from a CSV file: by file name where each sample is a file, and otherwise in order."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from planish.data.source import Source
from planish.data.stacks import class_index
from planish.data.tables import (
    LABEL_HEADINGS,
    Row,
    class_number,
    find_column,
    find_delimiter,
    read_label,
    read_rows,
)
from planish.errors import PlanishError

log = logging.getLogger("planish")

FILE_HEADINGS = ("file", "filename", "file_name", "path", "image")


def read_labels(path: Path, sources: Sequence[Source]) -> list[list[int]]:
    """The label of each row of each source."""
    delimiter = find_delimiter(path)
    headings, rows = _split_heading(list(read_rows(path, delimiter)), delimiter)
    if not rows:
        raise PlanishError(f"{path} holds no class numbers. Give rows of a file name and a number from 0.")
    label_column, key_column = (
        find_column(headings, LABEL_HEADINGS),
        find_column(headings, FILE_HEADINGS) or 0,
    )
    if label_column is None:
        label_column = min(1, len(rows[0].cells) - 1)
    labels = [read_label(path, row, label_column, delimiter) for row in rows]
    total = sum(source.count for source in sources)
    if key_column != label_column:
        keys = ["".join(row.cells[key_column : key_column + 1]) for row in rows]
        if total == len(sources):
            return _by_file(path, keys, labels, sources)
        if sorted(keys) == sorted(map(str, range(total))):
            labels = [label for _, label in sorted(zip(map(int, keys), labels, strict=True))]
    return _in_order(str(path), labels, sources)


def given_labels(values: ArrayLike, sources: Sequence[Source]) -> list[list[int]]:
    """The same, from a Python caller's class numbers or one-hot rows."""
    labels = [class_index(row.ravel()) for row in np.atleast_1d(values)]
    if None in labels:
        raise PlanishError("`labels` must be a CSV file's path, or a class number from 0 for each sample.")
    return _in_order("`labels`", cast(list[int], labels), sources)


def _in_order(origin: str, labels: Sequence[int], sources: Sequence[Source]) -> list[list[int]]:
    total = sum(source.count for source in sources)
    if len(labels) != total:
        raise PlanishError(f"{origin} has {len(labels)} labels for {total} samples. Give one for each.")
    names = [source.name for source in sources]
    if sorted(names) != sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name)):
        log.warning(
            f"The labels of {origin} go with the files in sorted order, where 10 comes before 2."
            " Name each file beside its label, or pad the numbers with zeros."
        )
    remaining = iter(labels)
    return [[next(remaining) for _ in range(source.count)] for source in sources]


def _split_heading(rows: list[Row], delimiter: str) -> tuple[list[str], list[Row]]:
    """The headings and the rows under them: the first row that names a label, or else all before a number."""
    numbered = [any(class_number(cell, delimiter) is not None for cell in row.cells) for row in rows]
    for index, row in enumerate(rows):
        if not numbered[index] and find_column(row.cells, LABEL_HEADINGS) is not None:
            return row.cells, rows[index + 1 :]
    start = [*numbered, True].index(True)
    return rows[start - 1].cells if start else [], rows[start:]


def _endings(name: str) -> list[str]:
    """Each way to name a file, longest first. Systems differ in how they store accents and separators."""
    path = PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))
    return ["/".join(path.parts[start:]) for start in range(len(path.parts))]


def _by_file(
    path: Path, names: Sequence[str], labels: Sequence[int], sources: Sequence[Source]
) -> list[list[int]]:
    listed: dict[str, set[int]] = defaultdict(set)
    for row, name in enumerate(names):
        for ending in _endings(name):
            listed[ending].add(row)
    result, owners = [], dict[int, str]()
    for source in sources:
        spellings = [*_endings(source.name), *_endings(str(Path(source.name).with_suffix("")))]
        rows = next((listed[spelling] for spelling in spellings if spelling in listed), set())
        found = {labels[row] for row in rows}
        if len(found) != 1:
            problem = f"the labels {sorted(found)}" if found else "no label"
            raise PlanishError(f"{path} has {problem} for {source.name}. Give one row for each file.")
        for row in sorted(rows):
            if owners.setdefault(row, source.name) != source.name:
                raise PlanishError(
                    f"The row for {names[row]} in {path} would label both {owners[row]} and {source.name}."
                    " Give one row for each file, with its folder."
                )
        result.append(list(found))
    return result
