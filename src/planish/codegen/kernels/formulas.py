"""C expressions for the functions of plain numbers. The operands are the variables `a` and `b`."""

from collections.abc import Mapping

from planish.codegen.code import literal
from planish.codegen.frame import Frame
from planish.ir.ops.elementwise import COMPARISONS, Combine
from planish.ir.ops.unary import Function, Unary
from planish.ir.tensor import BOOL, FLOAT32, DType

_FLOAT_FUNCTIONS: Mapping[Function, str] = {
    Function.ABS: "fabsf(a)",
    Function.NEG: "-a",
    Function.SIGN: "a > 0.0f ? 1.0f : a < 0.0f ? -1.0f : a",
    Function.ROUND: "nearbyintf(a)",
    Function.RECIPROCAL: "1.0f / a",
    Function.RSQRT: "1.0f / sqrtf(a)",
    Function.SIGMOID: "1.0f / (1.0f + expf(-a))",
    Function.SOFTPLUS: "(a > 0.0f ? a : 0.0f) + log1pf(expf(-fabsf(a)))",
    Function.GELU: "0.5f * a * (1.0f + erff(a * 0.70710678f))",
    Function.HARD_SWISH: "a * planish_clamp_float(a + 3.0f, 0.0f, 6.0f) / 6.0f",
    Function.HARD_SIGMOID: "planish_clamp_float({alpha} * a + {beta}, 0.0f, 1.0f)",
    Function.LEAKY_RELU: "a < 0.0f ? {alpha} * a : a",
    Function.ELU: "a < 0.0f ? {alpha} * expm1f(a) : a",
}
"""The others have the name of their function in `math.h`."""

# Integer arithmetic is unsigned, because it must wrap.
_INTEGER_FUNCTIONS: Mapping[Function, str] = {
    Function.ABS: "a > 0 ? ({unsigned})a : 0 - ({unsigned})a",
    Function.NEG: "0 - ({unsigned})a",
    Function.SIGN: "a > 0 ? 1 : a ? -1 : 0",
    Function.NOT: "~a",
}

_ANY_COMBINES: Mapping[Combine, str] = {
    Combine.AND: "a & b",
    Combine.OR: "a | b",
    Combine.XOR: "a ^ b",
    Combine.EQUAL: "a == b",
    Combine.LESS: "a < b",
    Combine.LESS_EQUAL: "a <= b",
}

_FLOAT_COMBINES: Mapping[Combine, str] = {
    **_ANY_COMBINES,
    Combine.ADD: "a + b",
    Combine.SUB: "a - b",
    Combine.MUL: "a * b",
    Combine.DIV: "a / b",
    Combine.MAX: "a > b || a != a ? a : b",
    Combine.MIN: "a < b || a != a ? a : b",
    Combine.POW: "powf(a, b)",
    Combine.MOD: "fmodf(a, b) + (fmodf(a, b) != 0.0f && (a < 0.0f) != (b < 0.0f) ? b : 0.0f)",
    Combine.FMOD: "fmodf(a, b)",
    Combine.PRELU: "a < 0.0f ? a * b : a",
    Combine.SQUARED_DIFFERENCE: "(a - b) * (a - b)",
}

_INTEGER_COMBINES: Mapping[Combine, str] = {
    **_ANY_COMBINES,
    Combine.ADD: "({unsigned})a + ({unsigned})b",
    Combine.SUB: "({unsigned})a - ({unsigned})b",
    Combine.MUL: "({unsigned})a * ({unsigned})b",
    Combine.DIV: "b == 0 ? 0 : b == -1 ? 0 - ({unsigned})a : ({unsigned})(a / b)",
    Combine.MAX: "a > b ? a : b",
    Combine.MIN: "a < b ? a : b",
    Combine.POW: "planish_truncate(pow((double)a, (double)b))",
    Combine.MOD: "b == 0 || b == -1 || a % b == 0 ? 0 : a % b + ((a < 0) != (b < 0) ? b : 0)",
    Combine.FMOD: "b == 0 || b == -1 ? 0 : a % b",
    Combine.PRELU: "({unsigned})a * ({unsigned})(a < 0 ? b : 1)",
    Combine.SQUARED_DIFFERENCE: "(({unsigned})a - ({unsigned})b) * (({unsigned})a - ({unsigned})b)",
    Combine.SHIFT_LEFT: "b < 0 || b >= {bits} ? 0 : ({unsigned})a << b",
    Combine.SHIFT_RIGHT: "b < 0 || b >= {bits} ? -(a < 0) : a >> b",
}


def working_type(dtype: DType) -> str:
    """The type of the variables `a` and `b`."""
    return "float" if dtype == FLOAT32 else "int64_t" if dtype.itemsize == 8 else "int32_t"


def unary_formula(frame: Frame, op: Unary, dtype: DType) -> str:
    if dtype == BOOL:
        return "!a"
    table = _FLOAT_FUNCTIONS if dtype == FLOAT32 else _INTEGER_FUNCTIONS
    numbers = {"alpha": literal(op.alpha, FLOAT32), "beta": literal(op.beta, FLOAT32)}
    return _fill(frame, table.get(op.function, f"{op.function}f(a)"), dtype, numbers)


def binary_formula(frame: Frame, function: Combine, dtype: DType) -> str:
    formula = _fill(frame, (_FLOAT_COMBINES if dtype == FLOAT32 else _INTEGER_COMBINES)[function], dtype, {})
    return f"({formula}) != 0" if dtype == BOOL and function not in COMPARISONS else formula


def _fill(frame: Frame, template: str, dtype: DType, numbers: Mapping[str, str]) -> str:
    frame.use(*(helper for helper in ("clamp_float", "truncate") if f"planish_{helper}(" in template))
    return template.format(unsigned=f"u{working_type(dtype)}", bits=dtype.itemsize * 8, **numbers)
