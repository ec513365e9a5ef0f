"""The arena size and the plan for each goal."""

import math

from planish.plan.checker import check_plan
from planish.plan.result import Plan
from planish.plan.search import Search
from planish.plan.task import Problem

_PRECISION = 1 / 256
"""The search for the least arena stops within this share of it."""


class Planner:
    """Every plan that it gives has passed the independent checker."""

    def __init__(self, problem: Problem) -> None:
        self._search = Search(problem)
        self._work = sum(task.work for task in problem.tasks)

    def smallest(self, slowdown: float = math.inf, floor: int = 0) -> Plan:
        """The least arena that streaming reaches while adding at most this share of the running time.

        Nothing is streamed to get below `floor` bytes.
        """
        plan = self._shrink(self._unstreamed(), 0.0, 0)
        if slowdown > 0:
            plan = self._shrink(plan, math.inf if math.isinf(slowdown) else slowdown * self._work, floor)
        return check_plan(plan)

    def fastest_within(self, arena_bytes: int) -> Plan | None:
        plan = self._search.fit(arena_bytes)
        return check_plan(self._shrink(plan, plan.overhead, 0)) if plan else None

    def bottleneck(self, plan: Plan) -> str:
        """The name of the task, if any, that keeps the arena from being smaller than this plan's."""
        self._search.fit(plan.arena_bytes - self._tolerance(plan.arena_bytes) - 1)
        return self._search.blocker

    def _unstreamed(self) -> Plan:
        size = self._search.ample_bytes
        while not (plan := self._search.fit(size, 0.0)):
            size = size * 5 // 4 + self._search.problem.alignment
        return plan

    def _shrink(self, plan: Plan, max_overhead: float, floor: int) -> Plan:
        least = max(floor, self._search.least_bytes if max_overhead else self._search.ample_bytes)
        too_small = least - 1
        size = least
        while plan.arena_bytes - too_small > self._tolerance(plan.arena_bytes):
            smaller = self._search.fit(size, max_overhead)
            if smaller and smaller.arena_bytes < plan.arena_bytes:
                plan = smaller
            else:
                too_small = size
            size = math.isqrt(max(too_small, 1) * plan.arena_bytes) + 1
        return plan

    def _tolerance(self, size: int) -> int:
        return max(self._search.problem.alignment, int(size * _PRECISION))
