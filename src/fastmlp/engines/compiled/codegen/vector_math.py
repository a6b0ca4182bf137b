"""The array namespace of `ir_values.Value`: the formulas' primitives, accurate to a few ULPs."""

import math
from collections.abc import Sequence

from fastmlp.model.primitives import Values

LN2 = math.log(2)
LN2_HIGH = 0.693359375  # Has so few bits that its product with any exponent is exact.
LN2_LOW = -2.1219444005469058e-4

_FLOAT_FORMATS = {32: (23, 127), 64: (52, 1023)}  # Bit width: (mantissa bits, exponent bias).


def where(condition: Values, if_true: Values, if_false: Values) -> Values:
    return condition.select(if_true, if_false)


def maximum(x: Values, lower_bound: Values) -> Values:
    return where(x < lower_bound, lower_bound, x)


def minimum(x: Values, upper_bound: Values) -> Values:
    return where(x > upper_bound, upper_bound, x)


def ones_like(x: Values) -> Values:
    return x.broadcast(1)


def sqrt(x: Values) -> Values:
    return x.call_intrinsic("sqrt")


def exp(x: Values) -> Values:
    power, remainder = _split_exponential(x)
    return power * (1 + remainder)


def expm1(x: Values) -> Values:
    """Return e^x - 1, for x up to the overflow of e^x."""
    power, remainder = _split_exponential(x)
    return power * remainder + (power - 1)


def tanh(x: Values) -> Values:
    numerator = expm1(-2 * abs(x))
    return (numerator / (numerator + 2)).call_intrinsic("copysign", x)


def log(x: Values) -> Values:
    """For finite, positive x = m 2^n, with m within √2 of 1: n log 2 + 2 atanh((m-1) / (m+1))."""
    mantissa_bits, bias = _FLOAT_FORMATS[x.bit_width]
    exponent = (x * math.sqrt(2)).view_as_integers() >> mantissa_bits
    m = (x.view_as_integers() - ((exponent - bias) << mantissa_bits)).view_like(x)
    n = (exponent + ((bias + mantissa_bits) << mantissa_bits)).view_like(x) - (
        2.0**mantissa_bits + bias
    )
    s = (m - 1) / (m + 1)
    term_count = 5 if x.bit_width == 32 else 10
    return n * LN2 + s * _evaluate_polynomial(s * s, [2 / (2 * k + 1) for k in range(term_count)])


def log1p(x: Values) -> Values:
    rounded_sum = 1 + x
    return log(rounded_sum) + (x - (rounded_sum - 1)) / rounded_sum


def _split_exponential(x: Values) -> tuple[Values, Values]:
    """Return 2^n and e^r - 1, for x = n log 2 + r with integer n and minimal |r|."""
    mantissa_bits, bias = _FLOAT_FORMATS[x.bit_width]
    # At the ends of this range, the bits of 2^n encode 0 and infinity.
    x = minimum(maximum(x, -bias * LN2), (bias + 1) * LN2)
    # Adding this rounds to an integer, and leaves n + bias in the lowest bits.
    rounding_constant = 1.5 * 2.0**mantissa_bits + bias
    shifted = x * (1 / LN2) + rounding_constant
    n = shifted - rounding_constant
    r = x - n * LN2_HIGH - n * LN2_LOW
    exponent = shifted.view_as_integers() << mantissa_bits
    degree = 7 if x.bit_width == 32 else 13
    series = _evaluate_polynomial(r, [1 / math.factorial(k) for k in range(2, degree + 1)])
    return exponent.view_like(x), r + r * r * series


def _evaluate_polynomial(x: Values, coefficients: Sequence[float]) -> Values:
    """Return Σ coefficients[k] x^k, by Horner's method."""
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result
