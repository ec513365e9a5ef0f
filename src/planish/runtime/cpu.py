"""What this machine's processor can run."""

import os
import platform
import re
from functools import cache
from pathlib import Path

from planish.codegen.targets import TARGETS
from planish.errors import PlanishError

BEST_FIRST = ("x86-avx512", "x86-avx2", "arm64-dotprod", "arm64", "portable")


def machine() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def features() -> frozenset[str]:
    """The processor's features that the operating system has enabled, as Linux names them."""
    if platform.system() == "Darwin" and machine() == "aarch64":
        return frozenset({"asimd", "asimddp"})  # Every Apple core has both.
    return frozenset(_cpuinfo("flags|Features").split())


def description() -> str:
    return _cpuinfo("model name") or platform.processor() or machine()


def _cpuinfo(key: str) -> str:
    path = Path("/proc/cpuinfo")
    found = re.search(rf"^(?:{key})\s*: (.*)", path.read_text(), re.MULTILINE) if path.exists() else None
    return found[1] if found else ""


def missing_features(target: str) -> list[str]:
    return sorted(set(TARGETS[target].features) - features())


def runs_natively(target: str) -> bool:
    return TARGETS[target].machine in ("any", machine()) and not missing_features(target)


def resolve_target(name: str) -> str:
    """The named target, or for `host` the best one that this processor runs."""
    if name == "host":
        return next(target for target in BEST_FIRST if target in TARGETS and runs_natively(target))
    if name not in TARGETS:
        raise PlanishError(f"There is no target {name!r}. Choose host, {', '.join(TARGETS)}.")
    return name


def require_runnable(target: str) -> None:
    """Refuses x86 code that this processor lacks. Arm code can always be emulated."""
    if TARGETS[target].machine == "x86_64" and not runs_natively(target):
        raise PlanishError(
            f"This CPU cannot run code for {target}: it lacks {', '.join(missing_features(target))}. "
            "Compile with --target host, or run the build on another machine."
        )
