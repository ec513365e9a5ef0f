"""CSV files with one flattened sample in each row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from planish.data.source import Record, Source
from planish.data.stacks import only_input
from planish.data.tables import Row, find_delimiter, read_rows
from planish.errors import PlanishError
from planish.ir.tensor import Array, Tensor


@dataclass(frozen=True)
class CsvFile(Source):
    path: Path
    delimiter: str
    input: str
    lines: Sequence[int]

    def read(self, rows: Sequence[int]) -> Iterator[Record]:
        stored = read_rows(self.path, self.delimiter)
        for index in rows:
            row = next((row for row in stored if row.line == self.lines[index]), None)
            if row is None:
                raise PlanishError(f"{self.name} changed while it was being read. Run the command again.")
            yield Record({self.input: self._values(row)})

    def describe(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"

    def _values(self, row: Row) -> Array:
        numbers = [_number(cell, self.delimiter) for cell in row.cells]
        if None in numbers:
            column = numbers.index(None)
            raise PlanishError(
                f"{self.name}, line {row.line}, column {column + 1}: {row.cells[column]!r} is not a number."
            )
        return np.array(numbers)


def _number(cell: str, delimiter: str) -> float | None:
    try:
        return float(cell if delimiter == "," else cell.replace(",", "."))
    except ValueError:
        return None


def open_csv(path: Path, inputs: Mapping[str, Tensor]) -> Source:
    name, delimiter = only_input(str(path), inputs), find_delimiter(path)
    tensor = inputs[name]
    lines: list[int] = []
    for row in read_rows(path, delimiter):
        if not lines and all(_number(cell, delimiter) is None for cell in row.cells):
            continue
        if len(row.cells) != tensor.size:
            raise PlanishError(
                f"{path}, line {row.line} has {len(row.cells)} values, but the input {name!r} of shape"
                f" {tensor.shape} needs {tensor.size}. Give one flattened sample in each row."
            )
        lines.append(row.line)
    return CsvFile(str(path), len(lines), False, path.absolute(), delimiter, name, lines)
