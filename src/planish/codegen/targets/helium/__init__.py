"""Helium, the vector extension of Armv8.1-M. Only its integer instructions are used."""

from planish.codegen.targets.target import Target

CORTEX_M55 = Target(
    "cortex-m55",
    "Cortex-M55 and M85, with Helium",
    "cortex-m",
    cflags=("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"),
    guard="defined(__GNUC__) && defined(__ARM_FEATURE_MVE)",
    channel_multiple=4,
)
