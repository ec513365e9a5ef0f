"""The instruction sets."""

from collections.abc import Mapping

from planish.codegen.targets.cortex_m import CORTEX_M0, CORTEX_M4, CORTEX_M7, CORTEX_M33
from planish.codegen.targets.helium import CORTEX_M55
from planish.codegen.targets.portable import PORTABLE
from planish.codegen.targets.target import Target

TARGETS: Mapping[str, Target] = {
    target.name: target for target in (PORTABLE, CORTEX_M0, CORTEX_M4, CORTEX_M7, CORTEX_M33, CORTEX_M55)
}
