"""What every estimator needs first: the rank, an orthonormal basis and a usable response."""

import math

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.errors import Caution, SlopewiseError, counted, listing, quoted
from slopewise.fitting.fit import Fit
from slopewise.numerics import Array, factorisation
from slopewise.numerics.factorisation import (
    EPSILON,
    Basis,
    Solution,
    exact_cross_products,
)
from slopewise.sources.columns import Numbers

_SMALL_WORK = 2_000_000  # rows x columns^2 up to which refining to the last digit is free
_SMALLEST, _LARGEST = 1e-60, 1e60  # so that fourth powers neither overflow nor vanish


def _out_of_range(design: Design, column: int) -> SlopewiseError:
    name = (*design.names, design.response.name)[column]
    return SlopewiseError(
        f"The values of {quoted(name)} are too large or too small to compute with (beyond "
        f"{_LARGEST:g} or under {_SMALLEST:g}). Correct the cell at fault, or change the units."
    )


def project(design: Design, *, refine: bool = True) -> tuple[Solution, float]:
    """Least squares of the response on the design, and the value that it was measured from."""
    columns = len(design.names)
    size = np.abs(design.matrix(design.head(), with_response=True)).max(axis=1)
    if (extreme := (size > _LARGEST) | ((size < _SMALLEST) & (size > 0))).any():
        raise _out_of_range(design, int(extreme.argmax()))
    shift = design.shift()

    def fold(transform: Array | None, exact: bool) -> Array:
        def step(block: Block) -> Array:
            if not exact or transform is None:
                return design.products(block, shift, transform)
            with np.errstate(over="ignore", invalid="ignore"):
                raw = design.matrix(block, with_response=True)
                return exact_cross_products(raw, shift, block.root_weights, transform)

        gram = (
            design.first_sums[1] if design.first_sums and transform is None else design.fold(step)
        )
        if not (fine := gram.diagonal() < 1e150).all():
            raise _out_of_range(design, int(fine.argmin()))
        return gram

    stored = {
        name: column.precision
        for (name, _), column in design.encoding.columns.items()
        if isinstance(column, Numbers)
    }
    precision = np.array([stored.get(name, EPSILON) for name in design.names] + [EPSILON])
    small = refine and design.n * columns**2 <= _SMALL_WORK
    solution = factorisation.solve(fold, shift, precision, small=small)
    if solution.basis.rank >= design.n:
        raise SlopewiseError(
            f"There are too few rows: {counted(design.n, 'usable row')} for "
            f"{counted(columns, 'coefficient')}, which leaves nothing to estimate the error from. "
            "Drop terms or add rows."
        )
    if solution.basis.rank == 0:
        raise SlopewiseError(
            f"{listing(map(quoted, design.names))} is 0 in every row. Use another."
        )
    return solution, float(shift[-1])


def aliasing_notices(design: Design, basis: Basis) -> list[str]:
    aliased = np.flatnonzero(basis.aliased)
    reasons = []
    for column, dependence in zip(aliased[:4], basis.null_space.T):
        name = design.names[column]
        others = [design.names[k] for k in np.flatnonzero(dependence[:column])]
        others = [other for other in others if other != "Intercept"]
        if others:
            reasons.append(f"{name} is determined by {listing(others, most=4)}")
        elif ":" in name and basis.shift[column] == 0:
            reasons.append(f"{name} has no data")
        else:
            reasons.append(f"{name} is the same in every row")
    if not reasons:
        return []
    if len(aliased) > 4:
        reasons.append(f"likewise {listing(design.names[column] for column in aliased[4:])}")
    which = "its coefficient is" if len(aliased) == 1 else "their coefficients are"
    return [Caution(f"{'; '.join(reasons)}, so {which} aliased and cannot be estimated.")]


def numeric_response(design: Design) -> list[str]:
    """Refuse a response that a line cannot describe, and note one that it describes badly."""
    response = design.response
    if response.levels and not set(response.levels) <= {"False", "True"}:
        way_out = "Use sw.logit (--model logit)." if len(response.levels) == 2 else "Give numbers."
        raise SlopewiseError(
            f"The response {quoted(response.name)} holds labels "
            f"({listing(map(quoted, response.levels), most=4)}), not numbers. {way_out}"
        )
    y = design.head(64)[Role.RESPONSE]
    if np.any((y > y.min()) & (y < y.max())):
        return []
    seen = design.tally(Role.RESPONSE)
    if seen.low == seen.high and design.n > 1:
        raise SlopewiseError(
            f"The response {quoted(response.name)} is the same in all {design.n:,} rows used, so "
            "there is no variation to account for. Check the column, or choose another."
        )
    if design.n < 4 or seen.has_between:
        return []
    return [
        f"{response.name} takes only two values, and a fitted line can leave "
        f"({seen.low:g}, {seen.high:g}). sw.logit (--model logit) gives probabilities instead."
    ]


def weight_sums(design: Design) -> tuple[float, float, float]:
    """The sums of the weights, of their logs, and of their products with the response."""

    def step(block: Block) -> tuple[Array, Array, Array]:
        weights = block[Role.WEIGHTS]
        return weights.sum(), np.log(weights).sum(), weights @ block[Role.RESPONSE]

    total, logs, response = design.total("weights", step)
    return float(total), float(logs), float(response)


def root_weights(design: Design) -> Array:
    return (
        np.sqrt(design.whole(Role.WEIGHTS)) if design.specification.weights else np.ones(design.n)
    )


def criteria(log_likelihood: float, parameters: int, n: int) -> dict[str, float]:
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": math.log(n) * parameters - 2 * log_likelihood,
    }


class IdentityLink:
    """For estimators whose linear predictor is on the response's own scale."""

    def working(self, fit: Fit, linear: Array, response: Array) -> tuple[Array | None, Array]:
        return None, response - linear

    def mean(self, linear: Array) -> Array:
        return linear

    def mean_slope(self, linear: Array) -> Array:
        return np.ones_like(linear)
