"""Each row's leverage and influence, from updating formulas: no row needs a refit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slopewise.covariance.base import unit_rows
from slopewise.design.blocks import Role
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.fit import Fit, Rows
from slopewise.formula.evaluate import Evaluator, learning_calls, requests_of
from slopewise.formula.syntax import columns_in, parse_expression
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio, t_p_value
from slopewise.sources.columns import Labels
from slopewise.sources.frames import is_from
from slopewise.sources.table import Table


def _scaled(fit: Fit, rows: Rows) -> tuple[Array, Array, Array]:
    """1 - leverage, the residual over the SD without its row, and the studentised residual."""
    slack = np.where(rows.slack < np.inf, rows.slack, np.nan)
    return slack, *fit.estimator.studentised(fit, rows, slack)


def row_measures(fit: Fit) -> dict[str, Array]:
    """The columns of `augment()`, but for the rows' names."""

    def step(rows: Rows) -> Array:
        slack, _, studentized = _scaled(fit, rows)
        fitted = fit.estimator.mean(rows.linear)
        residual = (
            rows.block[Role.RESPONSE] - fitted if not fit.traits.has_errors else rows.unweighted
        )
        cooks = ratio((rows.residual / slack) ** 2 * rows.leverage, fit.dispersion * fit.rank)
        known = np.nan if fit.exact or fit.traits.target == "quantile" else 1.0
        return np.array(
            [fitted, residual, np.minimum(rows.leverage, 1), studentized, cooks * known]
        )

    return dict(
        zip(("fitted", "residual", "leverage", "studentized", "cooks_distance"), fit.gather(step))
    )


def deletion_measures(fit: Fit, rows: Rows) -> Array:
    """DFFITS, then DFBETAS for each kept coefficient."""
    slack, scaled, _ = _scaled(fit, rows)
    with np.errstate(invalid="ignore"):
        return np.vstack([np.sqrt(rows.leverage), unit_rows(fit.directions[fit.kept]) @ rows.z]) * (
            scaled / slack
        )


def bonferroni(fit: Fit, studentized: Array) -> Array:
    return np.minimum(fit.n * t_p_value(studentized, max(fit.reference_df - 1, 1)), 1)


def row_names(fit: Fit, rows: Array, label: str | None) -> list[Any]:
    """What the user calls the given kept rows: a label column's values, or else the rows' names."""
    if label is None:
        return fit.design.row_labels(rows).tolist()
    column: Any = fit.design.table.column(label, "verbatim")
    codes = column.codes[fit.design.whole(Role.POSITION)[rows]].tolist()
    return [column.levels[code] if code >= 0 else "(no label)" for code in codes]


def _by_condition(table: Table, text: str) -> Array:
    node = parse_expression(text)
    (chunk,) = replace(table, chunk_rows=None).chunks(dict.fromkeys(requests_of(node)))
    complete = ~np.any([column.missing() for column in chunk.columns.values()], axis=0)
    value = (
        Evaluator(chunk.take(complete), {}).value(node)
        if columns_in(node) and not list(learning_calls(node))
        else None
    )
    if not isinstance(value, Labels) or not value.is_boolean:
        raise SlopewiseError(
            f"{quoted(text)} is not a condition on plain columns. Write one like 'x > 30'."
        )
    return np.flatnonzero(complete)[np.array(value.levels)[value.codes] == "True"]


def positions_of(table: Table, rows: Any, label: str | None) -> Array:
    """Positions in the table of rows given by name, by label, by a condition or by a mask."""
    if isinstance(rows, str) and set(rows) & set("<>="):
        return _by_condition(table, rows)
    if is_from(rows, "pandas", "Series") and rows.dtype.kind == "b":
        rows = table.with_column("rows", rows).extra["rows"]
    wanted: Sequence[Any] = (
        [rows] if isinstance(rows, str) or not hasattr(rows, "__iter__") else list(rows)
    )
    if wanted and all(isinstance(row, bool | np.bool_) or row is None for row in wanted):
        if len(wanted) != table.size:
            raise SlopewiseError(
                f"The mask has {len(wanted):,} values but the table has {table.size:,} rows. Give "
                "one each."
            )
        return np.flatnonzero(np.array(wanted, bool))
    if label is None:
        names = table.row_labels(np.arange(table.size))
        names = np.array(list(table.index), object) if names.dtype.kind in "mM" else names
    else:
        column: Any = table.column(label, "verbatim")
        names, wanted = (
            np.array([*column.levels, None], object)[column.codes],
            list(map(str, wanted)),
        )
    sought, every = set(wanted), names.tolist()
    for missing in sought.difference(every):
        where = (
            f"in {quoted(label)}"
            if label
            else f"(they run from {every[0]} to {every[-1]}; for names in a column, pass label=)"
        )
        raise SlopewiseError(f"There is no row {quoted(missing)} {where}. Check its name.")
    return np.flatnonzero([name in sought for name in every])
