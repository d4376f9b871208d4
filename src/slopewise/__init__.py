"""Regression inference that you can trust: fit, check, simulate and report.

>>> import slopewise as sw
>>> m = sw.ols("body_mass_g ~ flipper_length_mm", sw.datasets.penguins())
"""

import importlib
from typing import TYPE_CHECKING, Any

from slopewise.errors import SlopewiseError, SlopewiseWarning

if TYPE_CHECKING:
    from slopewise import datasets, patterns
    from slopewise.api import (
        compare,
        compare_groups,
        from_statsmodels,
        lad,
        logit,
        ols,
        read,
        sampling_distribution,
    )
    from slopewise.model import Model

__all__ = [
    "Model",
    "SlopewiseError",
    "SlopewiseWarning",
    "compare",
    "compare_groups",
    "datasets",
    "from_statsmodels",
    "lad",
    "logit",
    "ols",
    "patterns",
    "read",
    "sampling_distribution",
]


def __getattr__(name: str) -> Any:
    """Names load on first use, so that `slopewise --help` needs no numerical library."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("slopewise")
    if name in ("datasets", "patterns"):
        return importlib.import_module(f"slopewise.{name}")
    if name in __all__:
        return getattr(importlib.import_module("slopewise.api"), name)
    raise AttributeError(f"module 'slopewise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
