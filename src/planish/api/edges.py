"""What the user said about a model's inputs and outputs, remembered with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from planish.ir.tensor import Shape
from planish.runtime.manifest import Fields

KEY = "edges"


@dataclass(frozen=True)
class Edges:
    """`--shape`, `--outputs` and `--state`. A saved model or a build has them applied already.

    It keeps them so that `eval --against` reads the original in the same way.
    """

    shapes: Mapping[str, Shape] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    state: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def read(fields: Fields) -> Edges:
        if not fields.has(KEY):
            return Edges()
        saved = fields.child(KEY)
        shapes, state = saved.child("shapes"), saved.child("state")
        return Edges(
            {name: shapes.shape(name) for name in shapes.values},
            saved.items("outputs", str),
            {name: state.text(name) for name in state.values},
        )

    def as_json(self) -> dict[str, Any]:
        if self == Edges():
            return {}
        shapes = {name: list(shape) for name, shape in self.shapes.items()}
        return {KEY: {"shapes": shapes, "outputs": list(self.outputs), "state": dict(self.state)}}

    def after(self, applied: Edges) -> Edges:
        return Edges(
            {**applied.shapes, **self.shapes},
            self.outputs or applied.outputs,
            {**applied.state, **self.state},
        )
