"""NIST's accuracy tests: within one digit of the best that float64 input allows."""

import json
from decimal import Decimal

import numpy as np
import pytest

import slopewise as sw

LINEAR = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
LINEAR += [f"Wampler{k}" for k in range(1, 6)]
ANOVA = ["SiRstv", "AtmWtAg", *(f"SmLs0{k}" for k in (1, 2, 4, 5, 7, 8))]


def digits(found, certified):
    """The fewest correct digits among the values, up to 15."""
    pairs = zip(np.atleast_1d(found).tolist(), map(Decimal, np.atleast_1d(certified)), strict=True)
    error = max(abs(Decimal(got) - want) / (abs(want) or 1) for got, want in pairs)
    return -float(max(error, Decimal("1e-15")).log10())


def certified_set(shared_data, kind, name):
    certified = json.loads((shared_data / "nist" / "certified.json").read_text())[kind][name]
    return certified, shared_data / "nist" / certified["file"]


@pytest.mark.parametrize("name", LINEAR)
def test_linear(shared_data, name):
    certified, path = certified_set(shared_data, "linear", name)
    table = sw.ols(certified["formula"], path, se="classical").tidy()
    for key, column in (("coefficients", "estimate"), ("standard_errors", "std_error")):
        best = certified["float64_design"]["digits"][key]
        assert digits(table[column].to_numpy(), certified[key]) >= best - 1, key


@pytest.mark.parametrize("route", ["ols", "compare_groups"])
@pytest.mark.parametrize("name", ANOVA)
def test_anova(shared_data, name, route):
    certified, path = certified_set(shared_data, "anova", name)
    if route == "ols":
        model = sw.ols(certified["formula"], path, se="classical")
        table, glance = model.anova().tidy(), model.glance().row(0, named=True)
        found = [(key, glance[key]) for key in ("f_statistic", "r_squared")]
        found.append(("residual_sd", glance["sigma"]))
    else:
        table, found = sw.compare_groups(certified["formula"], path).anova(), []
    found += [*zip(("ss_between", "ss_within"), table["sum_sq"])]
    for key, value in [*found, ("f_statistic", table["statistic"][0])]:
        assert digits(value, certified[key]) >= certified["float64_data"]["digits"][key] - 1, key
