"""Powers of single predictors that would fit better than the predictors themselves."""

from collections.abc import Mapping

import numpy as np

from slopewise.fitting.fit import Fit
from slopewise.formula.syntax import Name, Node, parse_expression
from slopewise.numerics.factorisation import row_dots
from slopewise.numerics.powers import box_cox

POWER_ROWS = 20_000
_PREDICTOR_POWERS = {-1.0: "I(1 / {})", 0.0: "log({})", 0.5: "sqrt({})", 2.0: "I({}^2)"}


def predictor_powers(fit: Fit, enough: Mapping[str, float] | None = None) -> dict[Node, Node]:
    """For each plain positive predictor, a power that would clearly fit better in its place.

    `enough` gives, by name, the share of the residual variation that it must remove.
    """
    design = fit.design
    found: dict[Node, Node] = {}
    rows = fit.sample(POWER_ROWS)
    z, size = fit.span(rows), rows.block.size
    for term in design.formula.terms:
        (node, *others), column = term.variables, design.coding.spans[term].start
        if (
            others
            or not isinstance(node, Name)
            or design.encoding.variables[node].levels
            or fit.basis.aliased[column]
        ):
            continue
        x = rows.block[node.name]
        if (
            x.min() <= 0
            or design.tally(node.name).low <= 0
            or len(np.unique(x)) < 5
            or sum(node.name in t.columns for t in design.formula.terms) > 1
        ):
            continue
        # Work in the plane that is left when the other predictors are taken out.
        own = np.linalg.lstsq(rows.z @ rows.z.T, fit.directions[column], rcond=None)[0] @ rows.z
        own /= np.linalg.norm(own)
        residual = rows.residual - (z @ rows.residual) @ z
        partial = residual + own * (own @ (fit.coordinates @ rows.z + rows.residual))
        tried = np.array([box_cox(x / np.median(x), power) for power in _PREDICTOR_POWERS]) * (
            1.0 if rows.root is None else rows.root
        )
        tried -= tried @ z.T @ z - np.outer(tried @ own, own)
        left = partial @ partial - (tried @ partial) ** 2 / row_dots(tried, tried).clip(1e-300)
        if left.min() < (residual @ residual) * min(
            1 - (enough or {}).get(node.name, 0.01), np.exp(-8 / size)
        ):
            found[node] = parse_expression(
                list(_PREDICTOR_POWERS.values())[left.argmin()].format(node)
            )
    return found
