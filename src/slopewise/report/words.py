"""The model in plain words: what it says, how well it fits, and to whom it applies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.design.naming import positions_of, row_names
from slopewise.diagnostics.findings import Study
from slopewise.document import formats
from slopewise.document.blocks import Bullets, Document, Section
from slopewise.errors import SlopewiseError, listing, quoted, suggestion
from slopewise.formula.syntax import Name
from slopewise.inference.curves import is_numeric
from slopewise.inference.estimates import Estimates
from slopewise.inference.overview import equation
from slopewise.inference.scales import response_scale
from slopewise.report.associations import Association, associations
from slopewise.report.comparisons import Namer
from slopewise.report.summary import overall_is_weak
from slopewise.result import Result
from slopewise.sources.frames import Library, Records

HELD_FIXED = "Each comparison is with the other terms held fixed."


def namer_for(estimates: Estimates, study: Study) -> Namer:
    design = estimates.fit.design
    known = [
        *design.table.names,
        *design.formula.predictors,
        design.response.name,
        response_scale(estimates.fit).name,
    ]
    for option, names in (
        ("labels", study.labels),
        ("units", study.units),
        ("randomized", study.assigned),
    ):
        allowed = design.formula.predictors if option == "randomized" else known
        for name in names:
            if name not in allowed:
                raise SlopewiseError(
                    f"{option} names {quoted(name)}, which the model does not have. "
                    f"{suggestion(name, dict.fromkeys(allowed), 'choices')}"
                )
    return Namer(design, study)


def fit_sentence(estimates: Estimates, namer: Namer) -> str:
    fit, name = estimates.fit, namer.label(estimates.fit.design.response.name)
    share = formats.percent(1 - fit.deviance / fit.null_deviance) if fit.null_deviance else "all"
    if fit.traits.target == "probability":
        return (
            f"The model removes {share} of the deviance, a measure of how poorly the overall rate "
            f"alone predicts {name}."
        )
    if fit.traits.target == "quantile":
        return (
            f"The model removes {share} of the absolute error that one value for all rows would "
            "leave."
        )
    about = "" if fit.design.formula.intercept else " about zero, not about its mean"
    typical = (
        ""
        if fit.design.specification.weights
        else (
            ", and a typical row is about "
            f"{namer.amount(fit.design.response.name, formats.number(fit.dispersion**0.5))} from "
            "its fitted value"
        )
    )
    return f"The model accounts for {share} of the variation in {name}{about}{typical}."


def overall_sentences(estimates: Estimates) -> list[str]:
    test = estimates.overall
    if estimates.fit.df_model < 2 or np.isnan(test.p_value):
        return []
    if test.p_value < 1 - estimates.level:
        return [f"Taken together, the terms say more than chance would: {test}."]
    if overall_is_weak(estimates):
        return [
            f"With so little data for each term, the robust test of them all has little power "
            f"({test}). The classical test, which assumes independent rows of equal spread, finds "
            f"more than chance: {estimates.using('classical').overall}."
        ]
    return [f"Taken together, the terms cannot be told from chance with these data: {test}."]


def intercept_sentences(estimates: Estimates, namer: Namer) -> list[str]:
    fit, design = estimates.fit, estimates.fit.design
    if not design.formula.intercept or any(
        v.sum_coded or len(v.suffixes) > 1 for v in design.variables
    ):
        return []
    numbers = [v for v in design.variables if not v.levels]
    if outside := [
        v.name for v in numbers if not design.tally(v.name).low <= 0 <= design.tally(v.name).high
    ]:
        return [
            "The intercept only anchors the fit: 0 lies outside the data for "
            f"{listing(map(namer.label, outside), most=3)}."
        ]
    own, scale = estimates.coefficients, response_scale(fit)
    if scale.inverse and not scale.log_base:
        return []
    value, low, high = scale.back(
        fit.estimator.mean(np.array([own.estimate[0], own.conf_low[0], own.conf_high[0]]))
    )
    settings = [
        f"{namer.label(v.name)} is {v.levels[v.reference] if v.levels else 0}"
        for v in design.variables
    ]
    where = f"Where {listing(settings, most=5)}, the" if settings else "The"
    outcome = fit.estimator.outcome(design, namer.label(scale.name))
    outcome = f"geometric {outcome}" if scale.log_base and fit.traits.target == "mean" else outcome
    amount = formats.number(value, formats.figures_for(low, high))
    if fit.traits.target != "probability":
        amount = namer.amount(scale.name, amount)
    return [
        f"{where} {outcome} is {amount} ({formats.level(estimates.level)} interval "
        f"{formats.interval((low, high))})."
    ]


def adjustment_sentences(estimates: Estimates, namer: Namer) -> list[str]:
    """Slopes that are quite different when their predictor stands alone."""
    fit, design, found = estimates.fit, estimates.fit.design, []
    if len(design.predictors) < 2 or not design.formula.intercept or fit.traits.target != "mean":
        return []
    for term in design.formula.terms:
        k, node = design.coding.spans[term].start, term.variables[0]
        alone = (
            sum(term.columns[0] in other.columns for other in design.formula.terms) == 1
            if term.columns
            else False
        )
        if (
            alone
            and len(term.variables) == 1
            and isinstance(node, Name)
            and is_numeric(design, (node.name, "natural"))
            and not fit.basis.aliased[k]
        ):
            centred = fit.basis.root[1:, k]
            simple, adjusted = centred @ fit.effects[1:] / (centred @ centred), fit.coefficients[k]
            gap = abs(simple - adjusted)
            if (
                gap > 0.25 * max(abs(simple), abs(adjusted))
                and gap > 2 * estimates.coefficients.std_error[k]
            ):
                text = (
                    f"On its own, {namer.label(node.name)} has a slope of "
                    f"{formats.number(simple)}; with the other terms held fixed it is "
                    f"{formats.number(adjusted)}."
                )
                found.append((abs(adjusted) / (estimates.coefficients.std_error[k] or 1.0), text))
    why = ["Such slopes differ because the predictors vary together."] * bool(found)
    return [text for _, text in sorted(found, reverse=True)[:3]] + why


def row_sentences(estimates: Estimates, namer: Namer, row: Any) -> list[str]:
    fit, label = estimates.fit, namer.study.label
    kept = fit.design.rows_at(positions_of(fit.design.table, row, label))[:20]
    if not len(kept):
        raise SlopewiseError(
            f"The row {quoted(row)} was not fitted, so it has no residual. Name another."
        )
    rows, name, sentences = fit.rows_of(fit.design.take(kept)), fit.design.response.name, []
    for who, observed, fitted in zip(
        row_names(fit.design, kept, label),
        rows.block[Role.RESPONSE],
        fit.estimator.mean(rows.linear),
    ):
        who = who if label else f"row {who}"
        if fit.traits.target == "probability":
            levels = fit.design.response.levels
            sentences.append(
                f"For {who} the model gives {levels[1]} a chance of {formats.percent(fitted)}, "
                f"and {name} was {levels[int(observed)]}."
            )
        else:
            size, seen, expected = (
                namer.amount(name, formats.number(v, 4))
                for v in (abs(observed - fitted), observed, fitted)
            )
            way = "underestimates" if observed > fitted else "overestimates"
            sentences.append(
                f"For {who} the model {way} {namer.label(name)} by {size}: it is {seen}, and the "
                f"fitted value is {expected}."
            )
    return sentences


def assumption_sentences(estimates: Estimates) -> list[str]:
    fit, name = estimates.fit, estimates.covariance.name
    specification = fit.design.specification
    units = (
        f"different clusters of {specification.cluster}"
        if name.startswith("CR")
        else "rows far apart in time"
        if name == "HAC"
        else "the rows"
    )
    form = {"mean": "the mean", "probability": "the log-odds", "quantile": "the quantile"}[
        fit.traits.target
    ]
    spread = ""
    if fit.traits.target != "probability":
        normal = ", and with few rows a roughly normal shape" * (fit.traits.target == "mean")
        spread = (
            f" They also assume that the errors have one spread{normal}."
            if estimates.is_classical
            else " They do not assume that the errors have one spread."
        )
    return [
        f"The fitted model is {equation(fit)}.",
        f"The intervals assume that the formula describes {form} and that {units} are "
        f"independent.{spread}",
    ]


def scope_sentences(estimates: Estimates, namer: Namer) -> list[str]:
    study, design = namer.study, estimates.fit.design
    whom = study.population or "the population that the rows came from"
    if study.census:
        reach = (
            f"The rows are all of {study.population or 'the population'}, so the coefficients "
            "describe it exactly, and nothing beyond it."
        )
    elif study.random_sample:
        reach = (
            f"The rows are a random sample, so the conclusions apply to {whom}, within the ranges "
            "observed."
        )
    elif study.random_sample is False:
        reach = (
            "The rows are not a random sample, so the conclusions describe them, and carry over "
            f"to {study.population or 'others'} only as far as they are typical."
        )
    else:
        reach = (
            f"You have not said how the rows were sampled. The conclusions carry over to {whom} "
            "only if they are a random or otherwise typical sample."
        )
    observed = [
        namer.label(name) for name in design.formula.predictors if name not in study.assigned
    ]
    sentences = [reach]
    if study.assigned:
        sentences.append(
            f"Differences by {listing(map(namer.label, study.assigned))} can be read as causal, "
            "since you state that rows were assigned at random."
        )
    if observed:
        which = f"For {listing(observed, most=4)}, these" if study.assigned else "These"
        sentences.append(
            f"{which} are associations, not causes: something outside the model could lie behind "
            "them."
        )
    return sentences


def association_notes(estimates: Estimates, told: Sequence[Association]) -> list[str]:
    notes = [HELD_FIXED] * (len(estimates.fit.design.predictors) > 1)
    if not all(one.clear for one in told):
        notes.append(
            "An unclear result is not evidence of no association: any value in its interval "
            "remains plausible."
        )
    return notes


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    """`str()` gives the text, and `tidy()` one sentence to a row."""

    title: str
    topics: dict[str, list[str]]
    library: Library

    @property
    def sentences(self) -> list[str]:
        return [sentence for sentences in self.topics.values() for sentence in sentences]

    def __contains__(self, text: str) -> bool:
        return text in " ".join(self.sentences)

    def records(self) -> Records:
        return {
            "topic": [topic for topic, own in self.topics.items() for _ in own],
            "sentence": self.sentences,
        }

    def describe(self) -> Document:
        return Document(
            self.title,
            [Section(topic, [Bullets(own)]) for topic, own in self.topics.items() if own],
        )


def explain(estimates: Estimates, study: Study, row: Any) -> Explanation:
    namer, fit = namer_for(estimates, study), estimates.fit
    told = associations(estimates, namer)
    topics = {
        "What the data show": [
            *(one.sentence for one in told),
            *association_notes(estimates, told),
            *adjustment_sentences(estimates, namer),
            *intercept_sentences(estimates, namer),
        ],
        "How well it fits": [
            *([fit_sentence(estimates, namer)] if fit.df_model else []),
            *overall_sentences(estimates),
            *([] if row is None else row_sentences(estimates, namer, row)),
        ],
        "The model": assumption_sentences(estimates),
        "Scope": scope_sentences(estimates, namer),
    }
    return Explanation(f"In plain words: {fit.design.formula}", topics, estimates.library)
