"""The fitted curve along one predictor, with the others held at typical values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.formula.syntax import columns_in
from slopewise.inference.estimates import Estimates
from slopewise.inference.margins import predict_block
from slopewise.numerics import Array
from slopewise.sources.columns import Numbers
from slopewise.sources.table import Request


def is_numeric(design: Design, request: Request) -> bool:
    return isinstance(design.encoding.columns[request], Numbers)


def sole_numeric_predictor(design: Design) -> Request | None:
    requests = design.predictors
    return requests[0] if len(requests) == 1 and is_numeric(design, requests[0]) else None


def numeric_axes(design: Design, block: Block) -> dict[str, Array]:
    """Each numeric predictor, as the model uses it if that is as one column, and else raw."""
    axes = {}
    for request in design.predictors:
        if is_numeric(design, request):
            users = [v for v in design.variables if request[0] in columns_in(v.node)]
            simple = len(users) == 1 and not users[0].levels and len(users[0].suffixes) == 1
            axes[users[0].name if simple else request[0]] = block[
                users[0].name if simple else request
            ]
    return axes


def typical_block(
    design: Design, request: Request, grid: Array, held: Mapping[Request, float]
) -> Block:
    """Rows that differ only in one column. Others take their median or commonest level."""
    values: dict[Any, Array] = {Role.POSITION: np.arange(len(grid)), request: grid}
    sample = design.sample(20_000)
    for other in design.predictors:
        if other != request:
            seen = sample[other]
            typical = (
                np.quantile(seen, 0.5, method="lower")
                if is_numeric(design, other)
                else np.bincount(seen).argmax()
            )
            values[other] = np.full(len(grid), held.get(other, typical), seen.dtype)
    return design.encoding.changed(Block.of(values), {})


def _grid(design: Design, request: Request, x: Array) -> Array:
    if not is_numeric(design, request):
        return x
    seen = np.quantile(x, np.linspace(0, 1, 30), method="lower")
    if any(v.levels and request[0] in columns_in(v.node) for v in design.variables):
        return np.unique(seen)  # only values that were seen have a level
    return np.unique(np.r_[seen, np.linspace(x.min(), x.max(), 50)])


def curve_along(
    estimates: Estimates,
    request: Request,
    over: Array | None = None,
    held: Mapping[Request, float] | None = None,
) -> tuple[Array, Array, Array, Array]:
    """A grid across the values `over`, and on it the fitted response and its interval's bounds."""
    design = estimates.fit.design
    if over is None:
        seen = design.tally(request)
        over = np.r_[seen.low, design.sample(20_000)[request], seen.high]
    grid = _grid(design, request, over)
    block = typical_block(design, request, grid, held or {})
    fitted, low, high = map(
        estimates.fit.estimator.mean, predict_block(estimates, block, "mean")[:3]
    )
    return grid, fitted, low, high
