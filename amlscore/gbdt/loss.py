"""The sigmoid, the derivatives of the binary log loss, and the elementary functions they need.

The functions use only basic arithmetic and bit operations. Unlike a math library's `exp` and `log`,
these vectorize and give the same bits on every CPU. A `margin` is a raw score, negated for label 0.
"""

from typing import Any

import numpy as np
from numba import float32, int32

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import bitcast

_LN_2 = 0.6931471805599453
_LN_2_FLOAT32 = np.float32(_LN_2)
_LOG2_E_FLOAT32 = np.float32(1.4426950408889634)
_MAX_ABS_MARGIN: Any = np.float32(40)

# Series coefficients in Horner order.
_EXP_COEFFICIENTS = tuple(1 / np.cumprod([1.0, *range(1, 14)])[::-1])
_EXP_COEFFICIENTS_FLOAT32 = tuple(np.float32(1 / n) for n in (720, 120, 24, 6, 2, 1, 1))
_ATANH_COEFFICIENTS_FLOAT32 = tuple(np.float32(1 / n) for n in (9, 7, 5, 3, 1))


@kernel
def apply_sigmoid(scores: np.ndarray) -> None:
    """Replace the float64 vector of log-odds `scores` with probabilities, in place."""
    for row in range(len(scores)):
        # exp(x) = 2^exponent * exp(remainder): the power from its bits, the rest by Taylor series.
        x = max(min(-scores[row], 700.0), -700.0)
        exponent = np.rint(x / _LN_2)
        remainder = x - exponent * _LN_2
        series = 0.0
        for coefficient in _EXP_COEFFICIENTS:
            series = series * remainder + coefficient
        scores[row] = 1 / (1 + series * bitcast((int(exponent) + 1023) << 52, np.float64))


@internal_kernel
def compute_gradient_and_hessian(margin: float) -> tuple[float, float]:
    """Return the float32 `(|p - label|, p * (1 - p))`, with `margin` clipped to [-40, 40]."""
    odds = compute_exp(clip_margin(margin))
    abs_gradient = float32(1) / (float32(1) + odds)
    return abs_gradient, abs_gradient * abs_gradient * odds


@internal_kernel
def compute_log1p(x: float) -> float:
    """Return `log(1 + x)` for a float32 in [0, 1], with a relative error below 1e-5."""
    # log(1 + x) = 2 atanh(x / (2 + x)), whose series converges quickly.
    ratio = x / (float32(2) + x)
    # Flooring the square keeps the series free of slow subnormal numbers.
    square = max(ratio * ratio, float32(1e-12))
    series = float32(0)
    for coefficient in _ATANH_COEFFICIENTS_FLOAT32:
        series = series * square + coefficient
    return float32(2) * ratio * series


@internal_kernel
def approximate_sigmoid(score: float) -> float:
    """Return the sigmoid within 7%. It is monotonic, which is enough for sampling rows."""
    # The float with the bits (x + 127) * 2^23 is 2^x, interpolated linearly between integers.
    bits = clip_margin(score) * (_LOG2_E_FLOAT32 * float32(2**23)) + float32(127 << 23)
    odds = bitcast(int32(bits), float32)
    return odds / (float32(1) + odds)


@internal_kernel
def clip_margin(margin: float) -> float:
    """Return `margin` as a float32 in [-40, 40]."""
    clipped = float32(margin) if margin < _MAX_ABS_MARGIN else _MAX_ABS_MARGIN
    return clipped if clipped > -_MAX_ABS_MARGIN else -_MAX_ABS_MARGIN


@internal_kernel
def compute_exp(x: float) -> float:
    """Return `exp(x)` for a float32 in [-40, 40], by the method of `apply_sigmoid`."""
    exponent = np.rint(x * _LOG2_E_FLOAT32)
    remainder = x - exponent * _LN_2_FLOAT32
    series = float32(0)
    for coefficient in _EXP_COEFFICIENTS_FLOAT32:
        series = series * remainder + coefficient
    return series * bitcast(int32((int32(exponent) + 127) << 23), float32)
