"""The fewest rows whose removal would change a sign or a significance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.design.tallies import Largest
from slopewise.diagnostics.sensitivity import conclusions, refit_without
from slopewise.errors import attempt
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.distributions import t_critical


@dataclass(frozen=True)
class Flip:
    """A set of rows whose removal changes a term's sign or significance, confirmed by a refit."""

    column: int
    change: str
    rows: Array
    estimate: float
    p_value: float


def _fewest(flips: Callable[[int], bool], guess: int, limit: int, tries: int) -> int | None:
    """The smallest count that `flips`, searching outward from a guess."""
    failing, count, stride = 0, guess, max(1, guess // 8)
    while not flips(count):
        if count == limit:
            return None
        failing, count, stride = count, min(count + stride, limit), 3 * stride
    for _ in range(tries):
        if count - failing <= 1:
            break
        lower = max(count - stride, (count + failing) // 2)
        failing, count, stride = (
            (failing, lower, 2 * stride) if flips(lower) else (lower, count, stride)
        )
    return count


def flip_limit(fit: Fit) -> int:
    return min(max(5, fit.n // 10), 2_000, fit.df_residual - 3)


def _is_small(fit: Fit) -> bool:
    """Whether refits are so cheap that the search can afford dozens."""
    return fit.n * fit.rank**2 <= 2_000_000


def _flip(estimates: Estimates, k: int, change: str, pushes: Largest, needed: float) -> Flip | None:
    """A push is how far dropping a row moves the margin that must shrink by `needed`."""
    fit, own, limit = estimates.fit, estimates.coefficients, flip_limit(estimates.fit)
    best, progress = pushes.rows, np.cumsum(pushes.values)
    small = _is_small(fit)
    if not progress[-1] >= needed * (
        0.3 if small else 0.9
    ):  # rows can add up to more than their sum
        return None
    own_row, refits = np.eye(1, len(fit.coefficients), k), {}

    def flips(count: int) -> bool:
        after = None
        with attempt():
            after = refit_without(estimates, best[:count])
        if not after or (after.fit.rank < fit.rank and not after.fit.basis.estimable(own_row)[0]):
            return False
        one = (
            after.coefficients.take(np.array([k]))
            if after.profiles
            else after.combinations(own_row)
        )
        refits[count] = one
        if change == "sign":
            return bool(one.estimate[0] * own.estimate[k] < 0)
        return bool(conclusions(one)[0] != conclusions(own)[k])

    guess = min(int(np.sum(progress < needed)) + 1, limit)
    if (count := _fewest(flips, guess, limit, 8 if small else 0)) is None:
        return None
    found = refits[count]
    return Flip(k, change, np.sort(best[:count]), float(found.estimate[0]), float(found.p_value[0]))


def find_flips(estimates: Estimates, columns: Array) -> list[Flip]:
    """Rows are ranked by their first-order influence (Broderick, Giordano and Meager, 2020)."""
    fit, own = estimates.fit, estimates.coefficients
    if flip_limit(fit) < 1 or fit.exact:
        return []
    if _is_small(fit):
        with attempt():
            fit.design.hold("A thorough search")
    tau = fit.estimator.tau
    scale = (
        1.0
        if tau is None
        else float(np.sqrt(estimates.covariance.matrix.diagonal().mean() / (tau * (1 - tau))))
    )
    directions, found = fit.directions[columns], own.take(columns)
    margins = t_critical(estimates.level, found.df) * found.std_error
    toward_zero, ways = np.sign(found.estimate), np.where(conclusions(found), 1, -1)

    def pulls(rows: Rows) -> Array:
        score = rows.residual if tau is None else scale * (tau - (rows.residual < 0))
        return (directions @ rows.z) * (score / rows.slack)

    tightening = np.zeros(len(columns))
    if not estimates.is_classical:
        variances = fit.fold(lambda rows: np.square(pulls(rows)).sum(axis=1))
        tightening = margins / np.where(variances > 0, 2 * variances, np.inf)

    def strongest(rows: Rows) -> tuple[Largest, ...]:
        pull = pulls(rows) * toward_zero[:, None]
        pushes = np.vstack([ways[:, None] * (pull - tightening[:, None] * pull**2), pull])
        return tuple(Largest.of(flip_limit(fit), rows.block.places, push) for push in pushes)

    pushes, sizes = fit.fold(strongest), np.abs(found.estimate)
    flips = [
        _flip(estimates, k, change, pushes[first + j], needed[j])
        for j, k in enumerate(columns.tolist())
        for change, first, needed in (
            ("significance", 0, np.abs(sizes - margins)),
            ("sign", len(columns), sizes),
        )
    ]
    return [flip for flip in flips if flip]
