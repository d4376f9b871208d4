"""Made-up data and what R gives on them. `make.R` writes both."""

import functools
import json
from pathlib import Path

import numpy as np
import polars as pl

FOLDER = Path(__file__).parent
DATA = pl.read_csv(FOLDER / "data.csv")
NEW = pl.read_csv(FOLDER / "new.csv")


@functools.cache
def from_r(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def assert_close(found, expected, rtol=1e-8, atol=0.0, label=""):
    """R's NA, which JSON holds as null, must be matched by a missing value."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    np.testing.assert_allclose(found.squeeze(), expected.squeeze(), rtol, atol, err_msg=label)


def assert_columns(table, expected, rtol=1e-8, atol=0.0):
    for name, values in expected.items():
        assert_close(table[name], values, rtol, atol, name)


def bounds(predictions):
    return np.transpose([predictions[name] for name in ("estimate", "conf_low", "conf_high")])


def options_for(se):
    """The columns that the reference values use with each kind of standard error."""
    if se == "HAC":
        return {"se": se, "time": "t", "lags": 3}
    return {"se": se, "cluster": "site"} if se.startswith("CR") else {"se": se}
