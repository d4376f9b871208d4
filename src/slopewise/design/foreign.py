"""A statsmodels fit as a design."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Block
from slopewise.design.build import build_design, design_of
from slopewise.design.design import Design, Specification
from slopewise.errors import SlopewiseError, quoted
from slopewise.formula.syntax import Name
from slopewise.formula.terms import Formula, Term
from slopewise.sources.table import table_in_memory


def _used_frame(model: Any) -> Any:
    """The rows of the user's table that statsmodels kept, if it was given a table."""
    frame: Any = getattr(model.data, "frame", None)
    if not hasattr(frame, "iloc"):
        return None
    # By position, since an index may repeat its labels.
    if len(missing := getattr(model.data, "missing_row_idx", [])):
        frame = frame.iloc[np.delete(np.arange(len(frame)), missing)]
    return frame if len(frame) == len(model.endog) else None


def _has_the_same_columns(design: Design, model: Any) -> bool:
    order = [model.exog_names.index(name) for name in design.names]

    def differences(block: Block) -> int:
        rows = slice(block.start, block.start + block.size)
        theirs = [*(model.exog[rows, k] for k in order), model.endog[rows]]
        return sum(
            not (np.array_equal(one, other) or np.allclose(one, other, rtol=1e-10, atol=0))
            for one, other in zip(design.matrix(block, with_response=True), theirs)
        )

    return not design.fold(differences)


def _from_formula(model: Any, roles: dict[str, Any]) -> Design | None:
    """The user's own formula, if it gives the same columns here; that keeps factors whole."""
    frame = _used_frame(model)
    if not isinstance(getattr(model, "formula", None), str) or frame is None:
        return None
    with contextlib.suppress(SlopewiseError):
        design = design_of(model.formula, frame, **roles)
        is_alike = design.n == len(model.endog) and sorted(design.names) == sorted(model.exog_names)
        if is_alike and _has_the_same_columns(design, model):
            return design
    return None


def _from_columns(model: Any, roles: dict[str, Any]) -> Design:
    response, names = str(model.endog_names), list(map(str, model.exog_names))
    if len({response, *names}) <= len(names):
        raise SlopewiseError("Two columns of this fit share a name. Rename one and fit it again.")
    columns = dict(zip(names, model.exog.T))
    constant = next((name for name, values in columns.items() if np.all(values == 1)), None)
    terms = tuple(Term((Name(name),)) for name in columns if name != constant)
    formula = Formula(Name(response), terms, constant is not None)
    table, frame = table_in_memory({response: model.endog, **columns}), _used_frame(model)
    if hasattr(labels := model.data.row_labels, "is_unique"):
        table = replace(table, library="pandas", index=labels)
    for role, values in roles.items():
        if isinstance(values, str):
            if frame is None or values not in frame:
                raise SlopewiseError(
                    f"This fit has no column {quoted(values)}. Give {role}= the values themselves."
                )
            values = frame[values]
        if values is not None:
            table = table.with_column(f"{role}=", values)
    named: dict[str, Any] = {role: f"{role}=" for role in roles if roles[role] is not None}
    return build_design(Specification(formula, **named), table)


def design_of_statsmodels(result: Any, cluster: Any, time: Any) -> Design:
    model: Any = getattr(result, "model", None)
    if type(model).__name__ not in ("OLS", "WLS") or not hasattr(result, "cov_type"):
        raise SlopewiseError(
            "from_statsmodels takes a fitted OLS or WLS result, not "
            f"{type(model or result).__name__}. For other models, give the formula and data to "
            "sw.logit or sw.lad."
        )
    if cluster is None and result.cov_type == "cluster":
        cluster = np.asarray(result.cov_kwds["groups"]).squeeze()
        if cluster.ndim > 1:
            raise SlopewiseError("This fit is clustered two ways. Choose one, with cluster=.")
    if time is None and result.cov_type == "HAC":
        time = np.arange(len(model.endog))
    weights = (
        np.broadcast_to(model.weights, len(model.endog)) if np.any(model.weights != 1) else None
    )
    roles = {"weights": weights, "cluster": cluster, "time": time}
    return _from_formula(model, roles) or _from_columns(model, roles)
