"""A statsmodels fit as a design."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.design.build import build_design, design_of
from slopewise.design.design import Design, Specification
from slopewise.errors import SlopewiseError
from slopewise.formula.syntax import Name
from slopewise.formula.terms import Formula, Term
from slopewise.sources.table import table_in_memory


def _from_formula(model: Any, roles: dict[str, Any]) -> Design | None:
    """The user's own formula, if it gives the same columns here; that keeps factors whole."""
    frame, labels = getattr(model.data, "frame", None), model.data.row_labels
    if not isinstance(getattr(model, "formula", None), str) or not hasattr(frame, "loc"):
        return None
    if len(frame) != len(labels) and not frame.index.is_unique:
        return None
    with contextlib.suppress(SlopewiseError):
        design = design_of(
            model.formula, frame if len(frame) == len(labels) else frame.loc[labels], **roles
        )
        if design.n == len(model.endog) and sorted(design.names) == sorted(model.exog_names):
            theirs = model.exog.T[[model.exog_names.index(name) for name in design.names]]
            same = np.allclose(
                design.matrix(design.take(np.arange(design.n))), theirs, rtol=1e-10, atol=0
            )
            if same and np.allclose(design.whole(Role.RESPONSE), model.endog, rtol=1e-10, atol=0):
                return design
    return None


def _from_columns(model: Any, roles: dict[str, Any]) -> Design:
    columns = dict(zip(model.exog_names, model.exog.T))
    constant = next((name for name, values in columns.items() if np.all(values == 1)), None)
    columns.pop(constant, None)
    formula = Formula(
        Name(model.endog_names),
        tuple(Term((Name(name),)) for name in columns),
        constant is not None,
    )
    table = table_in_memory({model.endog_names: model.endog, **columns})
    if hasattr(labels := model.data.row_labels, "is_unique"):
        table = replace(table, library="pandas", index=labels)
    for role, values in roles.items():
        if (
            isinstance(values, str)
            and hasattr(frame := getattr(model.data, "frame", None), "loc")
            and values in frame
        ):
            values = frame[values]
        if values is not None:
            table = table.with_column(f"{role}=", values)
    return build_design(
        Specification(formula, **{role: f"{role}=" for role in roles if roles[role] is not None}),
        table,
    )


def design_of_statsmodels(result: Any, cluster: Any, time: Any) -> Design:
    model: Any = getattr(result, "model", None)
    if type(model).__name__ not in ("OLS", "WLS") or not hasattr(result, "cov_type"):
        raise SlopewiseError(
            f"from_statsmodels takes a fitted OLS or WLS result, not {type(model or result).__name__}. "
            "For other models, give the formula and data to sw.logit or sw.lad."
        )
    if cluster is None and result.cov_type == "cluster":
        cluster = np.asarray(result.cov_kwds["groups"])
    if time is None and result.cov_type == "HAC":
        time = np.arange(len(model.endog))
    weights = (
        np.broadcast_to(model.weights, len(model.endog)) if np.any(model.weights != 1) else None
    )
    roles = {"weights": weights, "cluster": cluster, "time": time}
    return _from_formula(model, roles) or _from_columns(model, roles)
