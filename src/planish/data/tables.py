"""The rows of a CSV file, whichever spreadsheet wrote it."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from planish.errors import PlanishError

DELIMITERS = "\t;, "
"""In order of precedence: where cells are parted by a tab or a semicolon, commas are decimal."""
LABEL_HEADINGS = ("label", "labels", "y", "target", "class", "class_id")
PREAMBLE_ROWS = 20


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


def read_rows(path: Path, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, without their trailing empty cells."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for stored in reader:
                cells = [cell.strip() for cell in stored]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(reader.line_num, cells)
    except OSError as fault:
        raise PlanishError(f"Cannot read {path}: {fault.strerror}.") from None
    except (UnicodeDecodeError, csv.Error) as fault:
        raise PlanishError(f"{path} is not CSV text in UTF-8 ({fault}). Save it as 'CSV UTF-8'.") from None


def find_delimiter(path: Path) -> str:
    """The first that parts a third of the first rows, and the last of them, which is past any title."""
    for delimiter in DELIMITERS:
        parted = [len(row.cells) > 1 for row in itertools.islice(read_rows(path, delimiter), PREAMBLE_ROWS)]
        if parted and parted[-1] and 3 * sum(parted) >= len(parted):
            return delimiter
    return ","


def number(cell: str, delimiter: str) -> float | None:
    text = cell.replace("\N{MINUS SIGN}", "-")
    try:
        return float(text if delimiter == "," else text.replace(",", "."))
    except ValueError:
        return None


def class_number(cell: str, delimiter: str) -> int | None:
    value = number(cell, delimiter)
    return int(value) if value is not None and value >= 0 and value.is_integer() else None


def find_column(headings: Sequence[str], wanted: Sequence[str]) -> int | None:
    folded = [heading.lower() for heading in headings]
    return next((folded.index(heading) for heading in wanted if heading in folded), None)


def read_label(path: Path, row: Row, column: int, delimiter: str) -> int:
    cell = row.cells[column] if column < len(row.cells) else ""
    label = class_number(cell, delimiter)
    if label is None:
        raise PlanishError(
            f"{path}, line {row.line}, column {column + 1}: the label {cell!r} is not a class number."
            " Give the index of the model's output, from 0, in a column headed 'label'."
        )
    return label
