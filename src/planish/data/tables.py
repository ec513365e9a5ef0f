"""The rows of a CSV file, whichever spreadsheet wrote it."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from planish.errors import PlanishError

DELIMITERS = "\t;,"
"""In order of precedence: where cells are parted by another, commas may be decimal."""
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
    """The delimiter of the last of the first rows, which is past any title."""
    with_tabs = list(itertools.islice(read_rows(path, "\t"), PREAMBLE_ROWS))
    text = "\t".join(with_tabs[-1].cells) if with_tabs else ""
    return next((delimiter for delimiter in DELIMITERS if delimiter in text), ",")
