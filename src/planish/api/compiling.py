"""From a model to a folder of C."""

import logging
import re
from pathlib import Path
from typing import Any, Unpack, cast

from planish.api.build import Build
from planish.api.folder import own_files, write_build
from planish.api.model import Model
from planish.api.quantizing import Calibration, Profiles, QuantizeKeywords
from planish.codegen import Settings, generate
from planish.codegen.targets.target import Goal
from planish.data import DataSource
from planish.errors import PlanishError
from planish.ir.layout import channel_axis
from planish.quant import QuantizeOptions
from planish.report.notes import read_notes
from planish.report.page import write_report
from planish.runtime import cpu
from planish.storage import PathLike

log = logging.getLogger("planish")

SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMG])I?)?B?", re.ASCII)


def compile(
    model: Model,
    folder: PathLike,
    *,
    target: str = "host",
    name: str = "net",
    calib: DataSource | None = None,
    profile: Profiles | None = None,
    optimize: str = "speed",
    ram: int | str | None = None,
    keep_dead_channels: bool = False,
    **options: Unpack[QuantizeKeywords],
) -> Build:
    """Writes C for the model. It needs no C compiler until the build is run.

    A float model is quantized when given `calib` or `profile`. A quantized one keeps its own numbers.
    """
    settings = Settings(
        name,
        cpu.resolve_target(target),
        cast(Goal, optimize),
        parse_size("--ram", ram),
        not keep_dead_channels,
    )
    own_files(Path(folder))  # Refuses someone else's folder before the long work.
    calibration = Calibration.open(model, calib, profile, options)
    model = _quantize_if_asked(calibration)
    program = generate(model.graph, settings)
    axes = {key: channel_axis(calibration.graph, tensor) for key, tensor in calibration.graph.inputs.items()}
    files = {**program.files, "report.html": write_report(program, model.notes)}
    write_build(Path(folder), name, files, {"channel_axes": axes, **model._edges.as_json()} | _summary(model))
    return Build(folder)


def parse_size(option: str, size: int | str | None) -> int | None:
    """Bytes, from a number or from text such as 256KB."""
    if size is None:
        return None
    found = SIZE.fullmatch(str(size).strip().upper())
    if found is None:
        raise PlanishError(f"{option} cannot be {size!r}. Give bytes, or a size such as 256KB or 1.5MB.")
    return int(float(found[1]) * 1024 ** " KMG".index(found[2] or " "))


def _quantize_if_asked(calibration: Calibration) -> Model:
    has_choices = calibration.options != QuantizeOptions()
    if calibration.graph.is_quantized:
        if has_choices:
            raise PlanishError(
                "This model is already quantized, and keeps its own numbers. "
                "Drop the quantization options, or give its float original."
            )
        if calibration.has_data:
            log.warning("This model is already quantized, so the calibration data is not used.")
    elif calibration.has_data or has_choices:
        return calibration.quantize()
    return calibration.model


def _summary(model: Model) -> dict[str, Any]:
    return {"quantized": model.graph.is_quantized, "summary": list(read_notes(model.notes).summary)}
