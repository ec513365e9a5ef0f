"""Labels from a CSV file: by file name where each sample is a file, and otherwise in order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from planish.data.source import Source
from planish.data.tables import Row, find_delimiter, read_rows
from planish.errors import PlanishError

LABEL_HEADINGS = ("label", "labels", "y", "target", "class", "class_id")
FILE_HEADINGS = ("file", "filename", "file_name", "path", "image")


def read_labels(path: Path, sources: Sequence[Source]) -> list[list[int]]:
    """The label of each row of each source."""
    rows = list(read_rows(path, find_delimiter(path)))
    start = next(
        (i for i, row in enumerate(rows) if any(class_number(c) is not None for c in row.cells)), None
    )
    if start is None:
        raise PlanishError(f"{path} holds no class numbers. Give rows of a file name and a number from 0.")
    headings = [cell.lower() for cell in rows[start - 1].cells] if start else []
    rows = rows[start:]
    label_column = _column(headings, LABEL_HEADINGS, min(1, len(rows[0].cells) - 1))
    file_column = _column(headings, FILE_HEADINGS, 0)
    labels = [_label(path, row, label_column) for row in rows]
    if file_column != label_column and all(source.count == 1 for source in sources):
        return _by_file(path, [row.cells[file_column] for row in rows], labels, sources)
    total = sum(source.count for source in sources)
    if len(labels) != total:
        raise PlanishError(f"{path} has {len(labels)} labels for {total} samples. Give one row for each.")
    remaining = iter(labels)
    return [[next(remaining) for _ in range(source.count)] for source in sources]


def class_number(cell: str) -> int | None:
    match = re.fullmatch(r"(\d{1,9})([.,]0)?", cell)
    return int(match[1]) if match else None


def _column(headings: Sequence[str], wanted: Sequence[str], default: int) -> int:
    return next((headings.index(heading) for heading in wanted if heading in headings), default)


def _label(path: Path, row: Row, column: int) -> int:
    cell = row.cells[column] if column < len(row.cells) else ""
    label = class_number(cell)
    if label is None:
        raise PlanishError(
            f"{path}, line {row.line}: the label {cell!r} is not a class number. Give the index of the"
            " model's output, from 0, in the second column or in one headed 'label'."
        )
    return label


def _endings(name: str) -> list[str]:
    """Each way to name a file, longest first. Systems differ in how they store accents and separators."""
    path = PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))
    return ["/".join(path.parts[start:]) for start in range(len(path.parts))]


def _by_file(
    path: Path, names: Sequence[str], labels: Sequence[int], sources: Sequence[Source]
) -> list[list[int]]:
    listed: dict[str, set[int]] = defaultdict(set)
    for name, label in zip(names, labels, strict=True):
        for ending in _endings(name):
            listed[ending].add(label)
    result = []
    for source in sources:
        spellings = [*_endings(source.name), *_endings(str(Path(source.name).with_suffix("")))]
        found = next((listed[spelling] for spelling in spellings if spelling in listed), set())
        if len(found) != 1:
            problem = f"the labels {sorted(found)}" if found else "no label"
            raise PlanishError(f"{path} has {problem} for {source.name}. Give one row for each file.")
        result.append(list(found))
    return result
