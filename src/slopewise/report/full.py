"""The whole analysis as one document: the answer first, and detail only where it is needed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.diagnostics.conditions import Checks, check
from slopewise.diagnostics.findings import Study
from slopewise.diagnostics.remedies import Attempt, try_remedies
from slopewise.document.blocks import (
    Block,
    Bullets,
    Callout,
    Code,
    Column,
    Document,
    Paragraph,
    Section,
    Table,
    Tone,
)
from slopewise.errors import listing
from slopewise.inference.anova import anova
from slopewise.inference.estimates import Estimates
from slopewise.inference.overview import equation
from slopewise.inference.scales import response_scale
from slopewise.numerics import Array
from slopewise.plots import relations, residuals
from slopewise.report import words
from slopewise.report.associations import Association, associations
from slopewise.report.comparisons import Namer
from slopewise.report.provenance import methods
from slopewise.report.summary import (
    coefficient_tables,
    fit_lines,
    least_squares_beside,
    method_words,
    rows_words,
)
from slopewise.resampling.side_by_side import Inference, side_by_side

_MOST_IN_ANSWER, _MOST_HISTOGRAMS, _MOST_IN_VIEW = 3, 24, 20


def _answer(estimates: Estimates, namer: Namer, told: list[Association]) -> list[Block]:
    if not told:
        return [Paragraph(text, "lead") for text in words.intercept_sentences(estimates, namer)]
    joint = [one for one in told if one.is_joint]
    leading = told = [one for one in told if not one.is_joint]
    if len(told) > _MOST_IN_ANSWER:
        ranked = sorted(told, key=lambda one: -one.strength)
        ranked = [one for one in ranked if one.clear] or ranked[:1]
        # Each predictor's clearest comes before any predictor's second.
        ranked.sort(
            key=lambda one: sum(o.column == one.column and o.strength > one.strength for o in told)
        )
        leading = ranked[:_MOST_IN_ANSWER]
    notes = words.association_notes(estimates, leading + joint)
    if len(leading) < len(told):
        opening = "These stand out most" if leading[0].clear else "No term stands out on its own"
        notes.insert(0, f"{opening}; the rest are under Coefficients.")
    return [
        *(Paragraph(one.sentence, "lead") for one in leading + joint),
        Paragraph(" ".join([*notes, words.fit_sentence(estimates, namer)])),
    ]


def _trust(checks: Checks, inference: Inference, notices: tuple[str, ...]) -> list[Block]:
    open_problems = [f for f in checks.worst_first if f.verdict == "serious" and not f.allowed_for]
    allowed = [
        f.name.replace("equal variance", "unequal spread").replace("independence", "dependence")
        for f in checks.findings
        if f.allowed_for
    ]
    minor = [f.name for f in checks.findings if f.verdict == "minor" and not f.allowed_for]
    borderline = inference.conclusion_differs[checks.estimates.fit.slopes].any()
    tone: Tone = (
        "serious"
        if open_problems or checks.estimates.fit.exact
        else "minor"
        if borderline
        else "good"
    )
    title = {
        "serious": "Read it with caution",
        "minor": "Part of the answer depends on the method",
        "good": "Nothing found that would change the answer",
    }[tone]
    points = [finding.size for finding in open_problems]
    points.append(inference.brief)
    if allowed and inference.agree:
        points.append(f"The intervals above allow for the {listing(allowed)} in these data.")
    points += [f"Lesser concerns: {listing(minor)}; see Conditions."] * bool(minor)
    if (
        any(f.condition == "independence" and f.verdict == "not_assessed" for f in checks.findings)
        and not checks.estimates.fit.exact
    ):
        points.append("It is assumed, not checked, that the rows are unrelated to each other.")
    return [
        Callout(tone, title, [Bullets(points)]),
        *(Paragraph(notice, "note") for notice in notices),
    ]


def _strongest(estimates: Estimates, most: int) -> Array:
    slopes = estimates.fit.slopes
    return np.sort(slopes[np.argsort(estimates.coefficients.p_value[slopes], kind="stable")[:most]])


def _picture(estimates: Estimates, namer: Namer) -> list[Block]:
    chart = relations.fitted(estimates, least_squares_beside(estimates))
    panels = [
        replace(p, x_label=type(p.x_label)(namer.axis(p.x_label)), y_label=namer.axis(p.y_label))
        for p in chart.panels
    ]
    blocks: list[Block] = [replace(chart, panels=panels)]
    if len(estimates.fit.design.predictors) > 2:
        blocks.insert(0, relations.coefficients(estimates, _strongest(estimates, _MOST_IN_VIEW)))
    return blocks


def _coefficients(estimates: Estimates, namer: Namer, told: list[Association]) -> list[Block]:
    fit, caption = estimates.fit, Paragraph(f"Standard errors: {method_words(estimates)}.", "note")
    many = len(fit.coefficients) > _MOST_IN_VIEW + 5
    blocks: list[Block] = [Code(equation(fit))]
    if many:
        blocks.append(
            Paragraph(f"The {_MOST_IN_VIEW} clearest of {len(fit.coefficients):,} coefficients:")
        )
    blocks += [
        *coefficient_tables(estimates, _strongest(estimates, _MOST_IN_VIEW) if many else None),
        caption,
        Bullets(fit_lines(estimates)),
    ]
    if many:
        blocks.append(Section("All coefficients", coefficient_tables(estimates), folded=True))
    cut_short = sum(not one.is_joint for one in told) > _MOST_IN_ANSWER
    rest = [one.sentence for one in told] if cut_short else []
    sentences = [
        *rest,
        *words.adjustment_sentences(estimates, namer),
        *(words.intercept_sentences(estimates, namer) if told else []),
    ]
    return [
        *blocks,
        Section("Each term in words", [Bullets(sentences)], folded=True)
        if rest
        else Bullets(sentences),
    ]


def _simulation(inference: Inference) -> list[Block]:
    estimates = inference.estimates
    table: list[Block] = [
        inference.table(),
        Paragraph(" ".join([*inference.legend(), *inference.notices]), "note"),
    ]
    blocks: list[Block] = [Paragraph(inference.verdict)]
    if inference.resampled and not estimates.fit.exact:
        most = _MOST_HISTOGRAMS // (1 + (len(estimates.fit.slopes) > _MOST_HISTOGRAMS))
        chart = inference.resampled.chart(_strongest(estimates, most))
        blocks += [chart] * bool(chart.panels)
        if len(estimates.fit.slopes) > _MOST_HISTOGRAMS:
            blocks.append(
                Paragraph(
                    f"The histograms are those of the {most} clearest coefficients.",
                    "note",
                )
            )
    return [
        *blocks,
        *(
            table
            if estimates.fit.rank <= 3
            else [Section("Every coefficient by every method", table, folded=True)]
        ),
    ]


def _conditions(checks: Checks) -> list[Block]:
    found = checks.worst_first
    blocks: list[Block] = [f.callout() for f in found if f.verdict in ("serious", "minor")]
    if any(f.code.startswith(("m.", "sw.")) for f in found):
        blocks.append(Paragraph("The calls are Python, in which m is this model.", "note"))
    for verdict, heading in (("not_assessed", "Not assessed"), ("no_concern", "No concern found")):
        if quiet := [f for f in found if f.verdict == verdict]:
            title = f"{heading}: {listing(f.name for f in quiet)}"
            blocks.append(Section(title, [f.callout() for f in quiet], folded=True))
    if not checks.estimates.fit.exact:
        blocks.append(residuals.overview(checks.estimates))
        if checks.estimates.fit.design.specification.time:
            blocks.append(residuals.over_time(checks.estimates))
    return [*blocks, *(Paragraph(notice, "note") for notice in checks.notices)]


def _influence(checks: Checks) -> list[Block]:
    influence, group = checks.influence, checks.influence.group
    if checks.estimates.fit.exact:
        return []
    detail: list[Block] = [influence.row_table()] if len(influence.unusual()[0]) else []
    detail.append(Bullets(influence.flip_sentences()))
    if group is None or "influential" not in influence.unusual()[1]:
        opening = (
            group.sentence()
            if group
            else "No row or group of rows stands out enough to sway the fit."
        )
        return [
            Paragraph(opening),
            Section(
                "Unusual rows, and how many it takes to change a conclusion", detail, folded=True
            ),
        ]
    shown: list[Block] = [Paragraph(group.sentence()), group.table(6), group.chart(3)]
    return [
        *shown,
        Section(
            "Unusual rows, and how many it takes to change a conclusion",
            [influence.chart(), *detail],
            folded=True,
        ),
    ]


def _remedies(attempts: list[Attempt]) -> list[Block]:
    if not attempts:
        return []
    fit = attempts[0].checks.estimates.fit
    columns = [
        Column("model", [a.what for a in attempts], "text"),
        Column("R-squared", [a.r_squared for a in attempts]),
    ]
    for k, finding in enumerate(attempts[0].checks.findings):
        verdicts = [a.checks.findings[k].verdict.replace("_", " ") for a in attempts]
        if finding.condition not in ("independence", "collinearity") and {"minor", "serious"} & set(
            verdicts
        ):
            columns.append(Column(finding.name, verdicts, "text"))
    note = "R-squared is on the response's original scale throughout. " * (
        fit.traits.target == "mean"
    )
    formulas = [block for a in attempts[1:] for block in (Paragraph(f"{a.what}:"), Code(a.formula))]
    return [
        Table(columns),
        *formulas,
        Paragraph(
            f"{note}A model chosen after looking at the data has somewhat optimistic p-values.",
            "note",
        ),
    ]


def _anova(estimates: Estimates) -> list[Block]:
    fit = estimates.fit
    if (
        not fit.df_model
        or fit.exact
        or (fit.traits.target != "mean" and fit.n * len(fit.design.formula.terms) > 1_000_000)
    ):
        return []
    by_term = 1 < len(fit.design.formula.terms) <= 60
    found = anova(estimates, 2 if by_term else "overall")
    intro = (
        "Each term is tested after all others that do not contain it."
        if by_term
        else "The model as a whole."
    )
    return [
        Section(
            "Analysis of " + ("deviance" if found.of_deviance else "variance"),
            [Paragraph(intro), found.table(), *(Paragraph(n, "note") for n in found.notices)],
            folded=len(found.sources) > 8,
        )
    ]


@dataclass(frozen=True)
class Report:
    document: Document
    checks: Checks


def full_report(
    estimates: Estimates,
    notices: tuple[str, ...],
    study: Study,
    reps: int | None,
    seed: Any,
    output: str,
) -> Report:
    fit, namer = estimates.fit, words.namer_for(estimates, study)
    checks, inference = check(estimates, study), side_by_side(estimates, reps, seed)
    told = associations(estimates, namer)
    sections = {
        "How far to trust it": _trust(checks, inference, notices),
        "The picture": _picture(estimates, namer),
        "Coefficients": _coefficients(estimates, namer, told),
        "Theory and simulation": _simulation(inference),
        "Conditions": _conditions(checks),
        "Influential rows": _influence(checks),
        "Suggested remedies": _remedies(try_remedies(checks, study)),
    }
    blocks = [
        *_answer(estimates, namer, told),
        *(Section(title, own) for title, own in sections.items() if own),
        *_anova(estimates),
    ]
    blocks.append(
        Section(
            "Scope of the conclusions",
            [
                Bullets(
                    [
                        *words.scope_sentences(estimates, namer),
                        words.assumption_sentences(estimates)[1],
                    ]
                )
            ],
        )
    )
    blocks.append(Section("Methods", methods(estimates, inference, study, reps, output)))
    predictors = [namer.label(name) for name in fit.design.formula.predictors]
    by = (
        f" by {listing(predictors) if len(predictors) <= 3 else f'{len(predictors)} predictors'}"
        * bool(predictors)
    )
    response = response_scale(fit).name
    title = f"{namer.label(response)}{by}"
    if response in study.labels:  # a column's own name keeps its letter case
        title = title[:1].upper() + title[1:]
    return Report(
        Document(title, blocks, f"{fit.estimator.title}: {fit.design.formula}; {rows_words(fit)}"),
        checks,
    )
