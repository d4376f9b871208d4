"""A logistic fit's whole weights count cases, so checks and resampling need a row for each case."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.design.stores import Held
from slopewise.fitting.common import weight_sums
from slopewise.fitting.fit import Fit
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.memory import require_memory
from slopewise.sources.columns import Column, Use
from slopewise.sources.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class _Repeated(Table):
    """Each copy of a row keeps the row's name."""

    original: Table = field(kw_only=True)
    positions: Array = field(kw_only=True)

    def resolve(self, name: str) -> str:
        return self.original.resolve(name)

    def column(self, name: str, use: Use = "natural") -> Column:
        return self.original.column(name, use).take(self.positions)


def has_counts(estimates: Estimates) -> bool:
    """To ask for an HC error is to say that each row is one unit, whatever its weight."""

    def fractions(block: Block) -> int:
        return int(np.count_nonzero(block[Role.WEIGHTS] % 1))

    design = estimates.fit.design
    return (
        not estimates.fit.traits.has_errors
        and design.specification.weights is not None
        and not estimates.covariance.name.startswith("HC")
        and weight_sums(design)[0] > design.n
        and not design.total("fractional weights", fractions)
    )


def _fit_to_cases(fit: Fit) -> Fit:
    design, total = fit.design, weight_sums(fit.design)[0]
    require_memory(
        total * (3 * len(design.variables) + 8),
        f"Giving each of {total:,.0f} counted cases a row",
        "With so many, rely on the classical errors, or pass se='HC2' if rows are the units.",
    )
    rows = np.repeat(np.arange(design.n), design.whole(Role.WEIGHTS).astype(int))
    values, own = dict(design.take(rows).values), design.table
    positions, values[Role.POSITION] = values[Role.POSITION], np.arange(len(rows))
    del values[Role.WEIGHTS]
    names = own.row_labels(positions)
    table = _Repeated(
        {}, own.keys, len(rows), own.library, names, original=own, positions=positions
    )
    specification = replace(design.specification, weights=None, excluded=())
    return fit.estimator.solve(
        replace(
            design, table=table, store=Held(values), specification=specification, first_sums=None
        )
    )


def by_case(estimates: Estimates) -> Estimates:
    """The same model with each row repeated by its count, if it has counts."""
    if not has_counts(estimates):
        return estimates
    fit = estimates.fit
    return estimates.refitted(fit.memo.of("cases", lambda: _fit_to_cases(fit)))


def told_apart(design: Design, rows: Array, names: list[Any]) -> list[Any]:
    """The names of some rows, with each case of a counted row numbered."""
    if not isinstance(table := design.table, _Repeated):
        return names
    cases = design.positions(rows)
    numbers = cases - np.searchsorted(table.positions, table.positions[cases]) + 1
    return [f"{name} (case {number})" for name, number in zip(names, numbers.tolist())]


def case_notices(given: Estimates, used: Estimates) -> list[str]:
    counted = f"The weights are counts, so each of the {used.fit.n:,} cases stands as a row here."
    return [counted] * (used is not given)
