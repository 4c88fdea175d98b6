"""Student's t distribution."""

from functools import lru_cache
from math import exp, lgamma, log, log1p

_PRECISION = 1e-13
_MAX_TERMS = 1000
_NEARLY_ZERO = 1e-300


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of DLMF 8.17.22, by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for index in range(1, _MAX_TERMS):
        m = index // 2
        rise = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        term = rise * x / ((a + index - 1) * (a + index))
        lower = 1 / (1 + term * lower or _NEARLY_ZERO)
        upper = 1 + term / upper or _NEARLY_ZERO
        value *= upper * lower
        if abs(upper * lower - 1) < _PRECISION:
            break
    return 1 / value


def _incomplete_beta(a: float, b: float, x: float) -> float:
    if not 0 < x < 1:
        return float(x >= 1)
    scale = exp(lgamma(a + b) - lgamma(a) - lgamma(b) + a * log(x) + b * log1p(-x))
    if x < (a + 1) / (a + b + 2):  # where the fraction converges fast
        return scale * _beta_fraction(a, b, x) / a
    return 1 - scale * _beta_fraction(b, a, 1 - x) / b


def both_tails(t: float, freedom: float) -> float:
    """The chance of a value further from zero than `t`."""
    return _incomplete_beta(freedom / 2, 0.5, freedom / (freedom + t * t))


@lru_cache(maxsize=4096)
def critical_t(freedom: float, chance: float) -> float:
    """The inverse of `both_tails`."""
    low, high = 0.0, 2.0
    while both_tails(high, freedom) > chance:
        low, high = high, 2 * high
    while high - low > 1e-9 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if both_tails(middle, freedom) > chance else (low, middle)
    return high
