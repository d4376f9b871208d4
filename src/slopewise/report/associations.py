"""Each comparison as a sentence, in the response's own units."""

import re
from dataclasses import dataclass

import numpy as np

from slopewise.document import formats
from slopewise.errors import SlopewiseError, listing
from slopewise.inference.effects import average_changes, reference_level
from slopewise.inference.estimates import Estimates
from slopewise.inference.response_mean import ResponseMean
from slopewise.inference.scales import ResponseScale, response_scale
from slopewise.numerics import Array
from slopewise.numerics.factorisation import orthonormal
from slopewise.report.comparisons import Comparison, Namer, comparisons

_MOST_FOR_A_FACTOR, _MOST_INTERACTIONS = 6, 3


@dataclass(frozen=True)
class Association:
    column: str
    sentence: str
    strength: float  # the size of its t statistic
    clear: bool
    is_joint: bool = False  # a test of an interaction, or of all a factor's levels


@dataclass(frozen=True)
class _Wording:
    """How a difference on the model's scale is said."""

    namer: Namer
    estimates: Estimates
    scale: ResponseScale

    @property
    def varies(self) -> bool:
        """Whether a step's effect differs from row to row once the transform is undone."""
        return self.scale.inverse is not None and not self.scale.log_base

    @property
    def outcome(self) -> str:
        fit, name = self.estimates.fit, self.namer.label(self.scale.name)
        if fit.traits.target == "probability":
            return f"the odds that {name} is {fit.design.response.levels[1]}"
        if self.scale.log_base and fit.traits.target == "mean":
            return f"typical (geometric mean) {name}"
        return fit.estimator.outcome(fit.design, name)

    def _factors(self, values: list[float]) -> list[float]:
        with np.errstate(over="ignore"):
            return np.power(self.scale.log_base or np.e, values).tolist()

    def _amounts(self, values: list[float]) -> list[str]:
        """An estimate and its two bounds."""
        if not self.scale.log_base:
            digits = formats.figures_for(values[1], values[2])
            return [self.namer.amount(self.scale.name, formats.number(v, digits)) for v in values]
        _, low, high = percents = [100 * (factor - 1) for factor in self._factors(values)]
        digits = formats.figures_for(low, high, 2)
        return [f"{formats.number(v, max(digits, 2 + (abs(v) >= 10)))}%" for v in percents]

    def clause(self, estimate: float, low: float, high: float, verb: str) -> str:
        interval = f"{formats.level(self.estimates.level)} interval"
        clear = low > 0 or high < 0
        if self.estimates.fit.traits.target == "probability":
            ratio, *ends = self._factors([estimate, low, high])
            size, bounds = (
                formats.number(
                    ratio, formats.figures_for(ends[0], ends[1], 3 + (0 < abs(ratio - 1) < 0.05))
                ),
                formats.interval((ends[0], ends[1])),
            )
            if clear:
                return f"{verb} {size} times {self.outcome} ({interval} {bounds})"
            return (
                f"shows no clear link with {self.outcome}: the ratio is {size}, with a {interval} "
                f"of {bounds}"
            )
        size, first, last = self._amounts([estimate, low, high])
        if not clear:
            return (
                f"shows no clear difference in {self.outcome}: the estimate is {size}, with a "
                f"{interval} of {first} to {last}"
            )
        if estimate < 0:
            size, first, last = (text.replace("-", "", 1) for text in (size, last, first))
        return (
            f"{verb} a {self.outcome} that is {size} {'higher' if estimate > 0 else 'lower'} "
            f"({interval} {first} to {last})"
        )


def _response_mean(estimates: Estimates) -> ResponseMean:
    """Ratios are exact on a log or log-odds scale; other transforms are averaged back."""
    fit, scale = estimates.fit, response_scale(estimates.fit)
    if scale.log_base or scale.inverse is None:
        return ResponseMean(fit, scale, np.zeros(1), on_link=True)
    try:
        return ResponseMean.of(fit)
    except SlopewiseError:
        return ResponseMean(
            fit, ResponseScale(fit.design.formula.response), np.zeros(1), on_link=True
        )


def _sentence(
    wording: _Wording, comparison: Comparison, estimate: float, low: float, high: float
) -> str:
    namer = wording.namer
    opening = comparison.subject
    if comparison.context:  # "for sex, male ..." runs on as "sex male ..."
        opening = f"{comparison.context}, {re.sub(r'^for (.*?), ', lambda m: m[1] + ' ', opening)}"
    if abs(estimate) < 1e-12 * (high - low):  # rounding
        estimate = 0.0
    verb = "leads to" if comparison.column in namer.study.assigned else "goes with"
    clause = (
        wording.clause(estimate, low, high, verb)
        if np.isfinite(estimate)
        else "cannot be estimated from these data"
    )
    if wording.varies:
        opening = f"averaged over these rows, {opening}"
    elif comparison.averaged:
        opening = f"averaged over {listing(map(namer.label, comparison.averaged))}, {opening}"
    return f"{opening[0].upper()}{opening[1:]} {clause}."


def _interactions(estimates: Estimates, namer: Namer) -> list[Association]:
    """Whether the separate comparisons differ, which their own intervals cannot tell."""
    fit, found = estimates.fit, []
    terms = [term for term in fit.design.formula.terms if len(term.variables) > 1]
    keys = {term.key for term in fit.design.formula.terms}
    for term in terms if len(terms) <= _MOST_INTERACTIONS else []:
        columns = fit.design.columns_of([term])
        # Without both main effects, or below a higher term, its test asks something else.
        plain = all(frozenset([variable]) in keys for variable in term.variables)
        plain &= not any(term.key < key for key in keys) and not fit.basis.aliased[columns].any()
        if not plain or not len(term.variables) == len(term.columns) == 2 or fit.exact:
            continue
        if len(columns) == 1:
            p_value = estimates.coefficients.p_value[columns[0]]
        else:
            p_value = estimates.wald(orthonormal(fit.directions[columns]), fit.effects).p_value
        if np.isfinite(p_value):
            first, second = map(namer.label, term.columns)
            clear = bool(p_value < 1 - estimates.level)
            claim = f"association with {first} depends on {second} ({formats.p_equals(p_value)})"
            sentence = f"The {claim}." if clear else f"It is not clear whether the {claim}."
            found.append(Association(term.name, sentence, 0.0, clear, is_joint=True))
    return found


def _levels_differ(
    namer: Namer, estimates: Estimates, own: Comparison, gaps: Array
) -> list[Association]:
    """Levels can differ from each other though none differs clearly from the reference."""
    fit, request = estimates.fit, own.change.request
    design, levels = fit.design, fit.design.levels(request)
    terms = [term for term in design.formula.terms if own.column in term.columns]
    columns = design.columns_of(terms)
    if len(levels) < 3 or len(terms) > 1 or len(terms[0].columns) > 1 or fit.exact:
        return []
    if not len(columns) == len(gaps) == len(levels) - 1 or fit.basis.aliased[columns].any():
        return []
    p_value = estimates.wald(orthonormal(fit.directions[columns]), fit.effects).p_value
    if not p_value < 1 - estimates.level:
        return []
    gaps = np.insert(gaps, reference_level(design, request), 0.0)
    sentence = (
        f"The levels of {namer.label(own.column)} do differ among themselves "
        f"({formats.p_equals(p_value)}): {levels[int(gaps.argmax())]} is highest and "
        f"{levels[int(gaps.argmin())]} lowest."
    )
    return [Association(own.column, sentence, 0.0, clear=True, is_joint=True)]


def associations(estimates: Estimates, namer: Namer) -> list[Association]:
    wanted = comparisons(namer)
    if not wanted:
        return []
    mean = _response_mean(estimates)
    found, _ = average_changes(estimates, mean, [comparison.change for comparison in wanted])
    wording, strength = (
        _Wording(namer, estimates, mean.scale),
        np.nan_to_num(np.abs(found.statistic), posinf=1e300),
    )
    clear = (found.conf_low > 0) | (found.conf_high < 0)
    told = []
    for column in dict.fromkeys(comparison.column for comparison in wanted):
        own = [k for k, comparison in enumerate(wanted) if comparison.column == column]
        shown = (
            own
            if len(own) <= _MOST_FOR_A_FACTOR or wanted[own[0]].context
            else [max(own, key=strength.__getitem__)]
        )
        for k in shown:
            text = _sentence(
                wording, wanted[k], found.estimate[k], found.conf_low[k], found.conf_high[k]
            )
            if len(shown) < len(own):
                text += (
                    f" That is the clearest of {len(own):,} such comparisons, so it probably "
                    "overstates."
                )
            told.append(Association(column, text, float(strength[k]), bool(clear[k])))
        if not clear[own].any():
            told += _levels_differ(namer, estimates, wanted[own[0]], found.estimate[own])
    # On the response's own scale, any transform but the log makes every effect depend on the rest.
    return told + ([] if wording.varies else _interactions(estimates, namer))
