"""The instruction sets."""

from collections.abc import Mapping

from planish.codegen.targets.portable import PORTABLE
from planish.codegen.targets.target import Target

TARGETS: Mapping[str, Target] = {target.name: target for target in (PORTABLE,)}
