"""Frozen dataclasses to and from JSON. Reading checks every value against its field's annotation."""

import math
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np

T = TypeVar("T")
_NOT_FINITE = ("inf", "-inf", "nan")
"""JSON has no such numbers, so they are written as text."""


def to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple | list):
        return [to_json(entry) for entry in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.generic):
        value = value.item()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def from_json(kind: type[T], value: Any) -> T:
    """Raises `ValueError` for a value of another form. A missing field takes its default, if it has one."""
    return cast(T, _read(kind, value))


def _read(kind: Any, value: Any) -> Any:
    arguments = get_args(kind)
    if isinstance(kind, UnionType):
        for option in arguments:
            try:
                return _read(option, value)
            except ValueError:
                continue
    elif get_origin(kind) is tuple and isinstance(value, list):
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(kinds) == len(value):
            return tuple(map(_read, kinds, value))
    elif kind is float and (type(value) is float or value in _NOT_FINITE or _is_integer(value)):
        return float(value)
    elif kind is int:
        if _is_integer(value):
            return value
    elif kind is Any or (kind in (str, bool, NoneType) and type(value) is kind):
        return value
    elif isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    elif isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        return _read_dataclass(kind, value)
    raise ValueError(f"{str(value)[:40]!r} is no {getattr(kind, '__name__', kind)}")


def _read_dataclass(kind: type, entries: dict[str, Any]) -> Any:
    annotations = _annotations(kind)
    if unknown := sorted(entries.keys() - annotations.keys()):
        raise ValueError(f"there is no field {unknown[0][:40]!r}")
    values = {name: _read(annotations[name], value) for name, value in entries.items()}
    try:
        return kind(**values)
    except TypeError:
        raise ValueError(
            f"one of {', '.join(sorted(annotations.keys() - entries.keys()))} is missing"
        ) from None


def _is_integer(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
