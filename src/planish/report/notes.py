"""The part of the quantizer's notes that the report shows. They may come from a file, so they are checked."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from planish.ir.typed_json import from_json

Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Counts:
    low: float
    high: float
    counts: tuple[float, ...]


@dataclass(frozen=True)
class WeightRanges:
    before: tuple[float, ...]
    after: tuple[float, ...]


@dataclass(frozen=True)
class LayerNotes:
    name: str
    kind: str = ""
    range: tuple[float, float] | None = None
    histogram: Counts | None = None
    bits: int | None = None
    weight_ranges: WeightRanges | None = None
    snr_db: float | None = None


@dataclass(frozen=True)
class Notes:
    summary: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    snr_db: tuple[tuple[str, float], ...] = ()
    candidates: tuple[tuple[str, float], ...] = ()
    float_layers: Pairs = ()
    left_alone: Pairs = ()
    layers: tuple[LayerNotes, ...] = ()


def read_notes(notes: Mapping[str, Any]) -> Notes:
    """Notes change no code, so damaged ones are left out of the report, which says so."""
    shown = {field.name: notes[field.name] for field in fields(Notes) if field.name in notes}
    listed = {
        key: [list(pair) for pair in value.items()] if isinstance(value, dict) else value
        for key, value in shown.items()
    }
    try:
        return from_json(Notes, listed)
    except ValueError as fault:
        return Notes(warnings=(f"The notes saved with this model cannot be shown: {fault}.",))
