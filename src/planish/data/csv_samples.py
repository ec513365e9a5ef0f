"""CSV files with one flattened sample in each row."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from planish.data.source import Record, Source
from planish.data.stacks import only_input
from planish.data.tables import (
    LABEL_HEADINGS,
    PREAMBLE_ROWS,
    Row,
    find_column,
    find_delimiter,
    number,
    read_label,
    read_rows,
)
from planish.errors import PlanishError
from planish.ir.tensor import Array, Tensor

log = logging.getLogger("planish")


@dataclass(frozen=True)
class CsvFile(Source):
    path: Path
    delimiter: str
    input: str
    lines: Sequence[int]
    columns: Sequence[int]

    def read(self, rows: Sequence[int]) -> Iterator[Record]:
        stored = read_rows(self.path, self.delimiter)
        for index in rows:
            row = next((row for row in stored if row.line == self.lines[index]), None)
            if row is None:
                raise PlanishError(f"{self.name} changed while it was being read. Run the command again.")
            yield {self.input: self._values(row)}

    def describe(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"

    def _values(self, row: Row) -> Array:
        numbers = [number(row.cells[column], self.delimiter) for column in self.columns]
        if None in numbers:
            column = self.columns[numbers.index(None)]
            raise PlanishError(
                f"{self.name}, line {row.line}, column {column + 1}: {row.cells[column]!r} is not a number."
                " Write plain numbers, with no unit and no thousands separator."
            )
        return np.array(numbers)


def open_csv(path: Path, inputs: Mapping[str, Tensor]) -> Source:
    name, delimiter = only_input(str(path), inputs), find_delimiter(path)
    tensor = inputs[name]
    heading = _last_heading(path, delimiter, tensor.size)
    label_column, others = _other_columns(heading.cells, tensor.size)
    lines, labels, marks = [], [], set()
    for row in read_rows(path, delimiter):
        if row.line <= heading.line:
            continue
        if len(row.cells) != tensor.size + len(others):
            raise PlanishError(
                f"{path}, line {row.line} has {len(row.cells) - len(others)} values, but the input {name!r}"
                f" of shape {tensor.shape} needs {tensor.size}. Give one flattened sample in each row."
            )
        marks |= {mark for cell in row.cells for mark in ".," if mark in cell}
        if len(marks) > 1:
            raise PlanishError(
                f"By line {row.line}, {path} has both points and commas in its numbers, so one of them may"
                " part thousands. Use one decimal mark, and no thousands separator."
            )
        lines.append(row.line)
        if label_column is not None:
            labels.append(read_label(path, row, label_column, delimiter))
    columns = [column for column in range(tensor.size + len(others)) if column not in others]
    return CsvFile(str(path), len(lines), labels or None, path.absolute(), delimiter, name, lines, columns)


def _last_heading(path: Path, delimiter: str, size: int) -> Row:
    """The last row before the samples, or an empty one. A sample with a bad cell is never taken for one."""
    rows = list(itertools.islice(read_rows(path, delimiter), PREAMBLE_ROWS))
    heading, counting = Row(0, []), list(map(str, range(size)))
    for index, row in enumerate(rows):
        numbers = sum(number(cell, delimiter) is not None for cell in row.cells)
        is_title = numbers < len(row.cells) < size and number(row.cells[0], delimiter) is None
        numbered = [cell for cell in row.cells if cell.lower() not in LABEL_HEADINGS]
        is_header = row.cells != counting and numbered in (counting, ["", *counting])
        if numbers and not is_title and not is_header:
            if row.cells != counting or size == 1:
                break
            # Pandas heads its columns 0, 1, 2 and so on, which among integers could be a sample too.
            if all(cell.lstrip("-").isdecimal() for later in rows[index:] for cell in later.cells):
                log.warning(f"{path}, line {row.line} is read as a sample. If it is a header, remove it.")
                break
        heading = row
    return heading


def _other_columns(headings: Sequence[str], size: int) -> tuple[int | None, set[int]]:
    """The column of labels, and all columns that hold no input: that one, and a row index with no heading."""
    others = {0} if len(headings) > size and not headings[0] else set()
    label_column = find_column(headings, LABEL_HEADINGS) if len(headings) > size + len(others) else None
    return label_column, others if label_column is None else others | {label_column}
