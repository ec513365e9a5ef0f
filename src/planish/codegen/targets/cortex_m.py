"""The Cortex-M cores without vector registers."""

from planish.codegen.targets.target import Chooser, Target

DSP_CHOOSERS: tuple[Chooser, ...] = ()

# The kernels load and store words at any address, which -mno-unaligned-access forbids.
DSP_GUARD = (
    "defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)"
    " && defined(__ARM_FEATURE_UNALIGNED)"
)


def _dsp_core(core: str, floating_point_unit: str) -> Target:
    return Target(
        f"cortex-{core}",
        f"Arm Cortex-{core.upper()} with the DSP extension",
        "cortex-m",
        (f"-mcpu=cortex-{core}", "-mthumb", "-mfloat-abi=hard", f"-mfpu={floating_point_unit}"),
        choosers=DSP_CHOOSERS,
        guard=DSP_GUARD,
        channel_multiple=4,
        call_cost=60.0,
    )


CORTEX_M0 = Target(
    "cortex-m0",
    "Arm Cortex-M0 and M0+, with no unaligned access",
    "cortex-m",
    ("-mcpu=cortex-m0", "-mthumb", "-mfloat-abi=soft"),
    guard="defined(__GNUC__) && defined(__thumb__)",
    channel_multiple=4,
    call_cost=25.0,
    element_cost=12.0,
)
CORTEX_M4 = _dsp_core("m4", "fpv4-sp-d16")
CORTEX_M7 = _dsp_core("m7", "fpv5-sp-d16")
CORTEX_M33 = _dsp_core("m33", "fpv5-sp-d16")
