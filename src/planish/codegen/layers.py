"""A C function for each layer, and the loops that call them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from planish.codegen.code import Code, comment, linear, unwrapped
from planish.codegen.frame import Frame, Site
from planish.codegen.lowering import Layer, Lowered
from planish.codegen.unit import Unit
from planish.ir.graph import Node
from planish.plan.result import Beat, Plan, Stage
from planish.plan.task import Task


@dataclass(frozen=True)
class Functions:
    """One version of all the layers."""

    unit: Unit
    text: str
    constant_bytes: tuple[int, ...]
    """What each layer adds."""


def numbered_tasks(plan: Plan) -> Mapping[Task, int]:
    """Layers are numbered in the order in which they start."""
    return {task: n for n, task in enumerate(beat.task for stage in plan.stages for beat in stage.beats)}


def write_functions(lowered: Lowered, plan: Plan, unit: Unit, *, tuned: bool) -> Functions:
    placements = {tensor: plan.buffers[buffer] for tensor, buffer in lowered.buffers.items()}
    texts, sizes = [], []
    for number, beat in enumerate(beat for stage in plan.stages for beat in stage.beats):
        task, layer = beat.task, lowered.layers[beat.task]
        step = beat.step if beat.calls > 1 else layer.pattern.rows
        site = Site(placements, plan.scratch.get(task), plan.carry.get(task), step, plan.problem.alignment)
        frame = Frame(layer.node, layer.pattern, site, unit, f"layer{number}")
        known = len(unit.constants)
        (layer.tuned if tuned else layer.plain).emit(frame)
        texts.append(_function(frame, layer))
        added = islice(reversed(unit.constants.values()), len(unit.constants) - known)
        sizes.append(sum(constant.values.nbytes for constant in added))
    return Functions(unit, "\n".join(texts), tuple(sizes))


def _function(frame: Frame, layer: Layer) -> str:
    body = unwrapped(frame.code.lines)
    words = set(re.findall(r"\w+", "\n".join(body)))
    declarations = [text for name, text in frame.declarations.items() if name in words]
    words.update(re.findall(r"\w+", "\n".join(declarations)))
    parameters = ["arena", "first", "last"] if frame.is_streamed else ["arena"]
    signature = ", ".join(["uint8_t *arena", *(f"int32_t {name}" for name in parameters[1:])])
    code = Code()
    code(_heading(layer.node))
    with code.block(f"PLANISH_LAYER void {frame.name}({signature})"):
        code(*(f"(void){name};" for name in parameters if name not in words))
        if layer.pattern.batch > 1:
            with code.loop("image", 0, layer.pattern.batch):
                code(*declarations, *body)
        else:
            code(*declarations, *body)
    return code.text()


def _heading(node: Node) -> str:
    inputs, outputs = (
        ", ".join(t.describe() for t in tensors) for tensors in (node.inputs[:4], node.outputs)
    )
    more = ", ..." if len(node.inputs) > 4 else ""
    return f"{comment(node.name)}\n{comment(f'{node.kind}: {inputs}{more} -> {outputs}')}"


def write_schedule(plan: Plan) -> Code:
    """The body of the function that runs the network."""
    code, numbers = Code(), numbered_tasks(plan)
    for stage in plan.stages:
        if stage.ticks > 1:
            with code.loop("tick", 0, stage.ticks):
                for beat in stage.beats:
                    _write_beat(code, stage, beat, numbers[beat.task])
        else:
            code(*(f"PLANISH_CALL({numbers[beat.task]}, (arena));" for beat in stage.beats))
    for following, state in plan.state_copies:
        to, origin = (linear("arena", plan.buffers[buffer].offset) for buffer in (state, following))
        code(f"memcpy({to}, {origin}, {state.size});")
    return code


def _write_beat(code: Code, stage: Stage, beat: Beat, number: int) -> None:
    if beat.calls == 1:
        code(f"if (tick == {beat.delay}) PLANISH_CALL({number}, (arena));")
        return
    elapsed = f"(tick - {beat.delay})" if beat.delay else "tick"
    conditions = [f"tick >= {beat.delay}"] if beat.delay else []
    if beat.last_tick + beat.period < stage.ticks:
        conditions.append(f"tick <= {beat.last_tick}")
    if beat.period > 1:
        conditions.append(f"(uint32_t){elapsed} % {beat.period} == 0")
        elapsed = f"(int32_t)((uint32_t){elapsed} / {beat.period})"
    rows = beat.task.rows
    last = f"row + {beat.step}"
    if rows % beat.step:
        last = f"{last} < {rows} ? {last} : {rows}"
    with code.block(f"if ({' && '.join(conditions)})" if conditions else ""):
        code(f"const int32_t row = {elapsed}{f' * {beat.step}' if beat.step > 1 else ''};")
        code(f"PLANISH_CALL({number}, (arena, row, {last}));")
