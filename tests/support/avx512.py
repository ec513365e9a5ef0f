"""Runs the AVX-512 kernels on a processor that has only AVX2, through SIMDe's models of the intrinsics."""

import re
from dataclasses import replace
from pathlib import Path

from planish.runtime.code import Code
from tests.support.environment import unavailable

MODELS = Path(__file__).with_name("avx512_models.h")
DOT_PRODUCT = re.compile(rb'__asm__\("vpdpbusd %2, %1, %0" : "\+v"\((\w+)\) : "v"\((\w+)\), "v"\((\w+)\)\);')


def without_avx512(code):
    if not Path("/usr/include/simde").is_dir():
        unavailable("this CPU lacks AVX-512, and SIMDe (libsimde-dev) is not installed")
    name = code.manifest.name
    source = code.files[f"{name}.c"].replace(b"#include <immintrin.h>", MODELS.read_bytes())
    source = DOT_PRODUCT.sub(rb"\1 = _mm512_dpbusd_epi32(\1, \2, \3);", source)
    # Inlining the models takes minutes.
    source = source.replace(b"always_inline, ", b"")
    flags = ("-O0", "-mavx2", "-mfma", "-Wno-psabi", f"-D{name.upper()}_TUNED=1")
    return Code(replace(code.manifest, target="x86-avx2", cflags=flags), {**code.files, f"{name}.c": source})
