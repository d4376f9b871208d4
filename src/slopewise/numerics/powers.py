"""The Box-Cox and Yeo-Johnson families, and their inverses."""

import numpy as np
from scipy import special

from slopewise.numerics import Array


def box_cox(y: Array, power: float) -> Array:
    return np.where(y > 0, special.boxcox(y, power), np.nan)


def yeo_johnson(y: Array, power: float) -> Array:
    return np.sign(y) * special.boxcox1p(np.abs(y), np.where(y >= 0, power, 2 - power))


def inverse_box_cox(value: Array, power: float) -> Array:
    """Values beyond the transform's range map to the nearest end, 0 or infinity."""
    if power == 0:
        return np.exp(value)
    with np.errstate(divide="ignore"):
        return np.exp(np.log1p(np.maximum(power * value, -1)) / power)


def inverse_yeo_johnson(value: Array, power: float) -> Array:
    above = inverse_box_cox(np.maximum(value, 0), power)
    return above - inverse_box_cox(np.maximum(-value, 0), 2 - power)
