"""Logistic regression, as R's `glm`, or with Firth's penalty as `brglm2`."""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special

from slopewise.design.blocks import Role, Values
from slopewise.design.design import Design
from slopewise.errors import SlopewiseError, listing, quoted
from slopewise.fitting.common import aliasing_notices, criteria, project, weight_sums
from slopewise.fitting.fit import Fit, Traits
from slopewise.fitting.likelihood import Likelihood, State, logistic_parts
from slopewise.fitting.profiles import held_at_zero, not_converged
from slopewise.fitting.rows import Rows
from slopewise.fitting.separation import refuse_separation
from slopewise.formula.evaluate import find_level
from slopewise.numerics import Array
from slopewise.numerics.factorisation import Basis
from slopewise.sources.columns import number_text

_WARM_UP_ROWS = 30_000
_STEPS_BEFORE_DOUBT = 14
_CLEARLY_HIGHER = 2.0  # in deviance


def with_event(design: Design, event: object) -> Design:
    """Code the response as 1 for the event, which by default is the later of its two values."""
    response, seen = design.response, design.tally(Role.RESPONSE)
    low, high = seen.low, seen.high
    if low == high or seen.has_between:
        values = np.union1d(design.sample(50_000)[Role.RESPONSE], [low, high])
        found = response.levels or [number_text(value) for value in values[:7]]
        raise SlopewiseError(
            f"A logistic response needs exactly two values, but {quoted(response.name)} has "
            f"{listing(map(quoted, found), most=5)}. Compare it with one, as in "
            f'I({response.node} == "{found[-1]}"), or use sw.ols.'
        )
    levels = response.levels or (number_text(low), number_text(high))
    if isinstance(event, int | np.integer) and (isinstance(event, bool) != ("True" in levels)):
        event = bool(event) if "True" in levels else int(event)
    chosen = 1 if event is None else find_level(event, levels, response.name)
    if (chosen, low, high) != (1, 0, 1):
        design = design.edited(functools.partial(_is_event, (low, high)[chosen]))
    return replace(design, response=replace(response, levels=(levels[1 - chosen], levels[chosen])))


def _is_event(event: float, values: Values) -> Values:
    return {**values, Role.RESPONSE: (values[Role.RESPONSE] == event).astype(float)}


def count_events(design: Design) -> int:
    seen = design.tally(Role.RESPONSE)
    return seen.at_high if seen.high else 0


def _event_share(design: Design) -> tuple[float, float]:
    if not design.specification.weights or count_events(design) in (0, design.n):
        return count_events(design) / design.n, design.n
    total, _, hits = weight_sums(design)
    return hits / total, total


def _start(likelihood: Likelihood, share: float) -> Array:
    """The intercept alone or, for a large table, the fit to a sample of it."""
    design = likelihood.design
    start = likelihood.basis.root[:, 0] * special.logit(share) * design.formula.intercept
    if design.n < 4 * _WARM_UP_ROWS:
        return start
    rows = design.sampled_rows(_WARM_UP_ROWS)
    sliced = replace(likelihood, design=design.on_rows(rows), firth=False)
    warm = sliced.maximise(start, steps=_STEPS_BEFORE_DOUBT)
    # A sample that misses a rare level says nothing of its coefficient, which then drifts far off.
    return warm.point if warm.converged and np.linalg.cond(warm.curvature) < 1e8 else start


def _higher_peak(penalised: Likelihood, start: Array) -> State:
    """A far-out row can give Firth's likelihood a second peak, nearer the unpenalised one.

    The first, which `brglm2` finds too, stands unless the second is clearly higher.
    """
    first = penalised.maximise(start)
    plain = replace(penalised, firth=False).maximise(first.point, steps=_STEPS_BEFORE_DOUBT)
    if plain.deviance > first.deviance - _CLEARLY_HIGHER:
        return first
    second = penalised.maximise(plain.point, steps=60)
    higher = second.converged and second.objective < first.objective - _CLEARLY_HIGHER
    return second if higher else first


@dataclass(frozen=True)
class Logistic:
    firth: bool = False
    tau: ClassVar = None
    traits: ClassVar = Traits(
        "logit",
        "probability",
        ("classical", "HC0", "HC1", "HC2", "HC3", "HC4", "CR2", "CR1", "CR3", "HAC"),
        ("pairs", "parametric", "cluster", "block"),
        projects=False,
        has_errors=False,
        refit_cost=20,
    )

    @property
    def title(self) -> str:
        return "Logistic regression" + " with Firth's penalty" * self.firth

    def solve(self, design: Design) -> Fit:
        share, total = _event_share(design)
        if share in (0, 1):
            raise SlopewiseError(
                f"{quoted(design.response.name)} has one value in these rows. Keep both outcomes."
            )
        basis = project(design, refine=False)[0].basis
        likelihood = Likelihood(design, basis, self.firth)
        start = _start(likelihood, share)
        if self.firth:
            state = _higher_peak(likelihood, start)
        else:
            state = likelihood.maximise(start, steps=_STEPS_BEFORE_DOUBT)
        if not state.converged and not self.firth:
            refuse_separation(design, basis, state.point)
            state = likelihood.maximise(state.point)
        if not state.converged:
            raise not_converged()
        return self._fit(
            design, basis, state, share if design.formula.intercept else 0.5, share, total
        )

    def _fit(
        self, design: Design, basis: Basis, state: State, null: float, share: float, total: float
    ) -> Fit:
        shifted = basis.whitening @ state.point
        coefficients = shifted.copy()
        coefficients[0] -= basis.shift @ shifted
        try:
            weighted = basis.reweighted(state.curvature)
        except np.linalg.LinAlgError:
            raise not_converged() from None
        return Fit(
            design,
            self,
            weighted,
            coefficients,
            shifted,
            0.0,
            weighted.root @ shifted,
            deviance=state.deviance,
            null_deviance=-2 * total * float(share * np.log(null) + (1 - share) * np.log1p(-null)),
            dispersion=1.0,
            reference_df=np.inf,
            notices=tuple(aliasing_notices(design, basis)),
        )

    def working(self, fit: Fit, linear: Array, response: Array) -> tuple[Array | None, Array]:
        residual, curvature, _ = logistic_parts(np.clip(linear, -300, 300), response)
        root = np.sqrt(curvature)
        return root, residual / root

    def mean(self, linear: Array) -> Array:
        return np.clip(special.expit(linear), 1e-300, 1 - 2.0**-53)

    def mean_slope(self, linear: Array) -> Array:
        small = np.exp(-np.abs(linear))
        return small / np.square(1 + small)

    def outcome(self, design: Design, response: str) -> str:
        return f"probability that {design.response.name} is {design.response.levels[1]}"

    def _without(self, fit: Fit, columns: list[int]) -> State:
        return held_at_zero(fit, fit.basis.lost_without(columns))

    def deviance_without(self, fit: Fit, columns: list[int]) -> float:
        # In the fit's own basis the curvature is the identity, so its own penalty is 0.
        return self._without(fit, columns).objective if columns else fit.deviance

    def scores_without(self, fit: Fit, columns: list[int]) -> tuple[Array, Array]:
        block = fit.design.hold("A score test")
        shifted = fit.basis.whitening @ self._without(fit, columns).point
        root, residual = self.working(
            fit,
            shifted @ fit.design.matrix(block, fit.basis.shift),
            block[Role.RESPONSE],
        )
        assert root is not None
        weight = 1.0 if block.root_weights is None else block.root_weights
        return root * weight, residual * weight

    def scores(self, residual: Array) -> Array:
        return residual

    def studentised(self, fit: Fit, rows: Rows, slack: Array) -> tuple[Array, Array]:
        weights = 1.0 if rows.block.weights is None else rows.block.weights
        deviance = self.losses(rows.linear, rows.block[Role.RESPONSE]) * weights
        size = np.sqrt(deviance + rows.leverage * rows.residual**2 / slack)
        return rows.residual, np.sign(rows.residual) * size

    def losses(self, linear: Array, response: Array) -> Array:
        return 2 * logistic_parts(linear, response)[2]

    def misfit(self, fit: Fit, deviance: float) -> float:
        return deviance

    def statistics(self, fit: Fit) -> dict[str, float]:
        return {
            "r_squared": 1 - fit.deviance / fit.null_deviance,  # McFadden's
            "deviance": fit.deviance,
            "null_deviance": fit.null_deviance,
            "events": count_events(fit.design),
            **criteria(-fit.deviance / 2, fit.rank, fit.n),
        }
