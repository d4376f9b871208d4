"""Whether a few rows, or too few, decide the answer."""

from slopewise.design.naming import row_names
from slopewise.diagnostics.findings import Finding, Measure, graded
from slopewise.diagnostics.influence import Influence, weight_of
from slopewise.document import formats
from slopewise.errors import listing
from slopewise.fitting.fit import Fit
from slopewise.fitting.logistic import count_events


def sway(influence: Influence) -> Finding:
    fit, trial = influence.fit, influence.group
    sparse = _sparse(fit)
    weight, largest = (
        weight_of(trial) if trial else 0,
        influence.standouts().largest_cooks,
    )
    measures = [Measure("largest Cook's distance", float(largest))] if largest else []
    if trial is None or not weight:
        size = (
            trial.sentence()
            if trial
            else "No row or group of rows stands out enough to sway the fit."
        )
        remedy = "Merge rare levels or drop terms where that makes sense." * bool(sparse)
        return Finding(
            "influence", graded(False, sparse), sparse or size, "", remedy, measures=measures
        )
    moved = formats.number(abs(trial.shifts[trial.most_moved]), 2)
    code = (
        "m.influence()"
        if len(trial.rows) > 12
        else f"m.with_and_without({list(dict.fromkeys(row_names(fit.design, trial.rows, None)))!r})"
    )
    remedy = "Check those rows for errors; if they are right, keep them and report both fits:"
    consequence = f"That is a move of {moved} of the refit's standard errors. {sparse}".strip()
    return Finding(
        "influence",
        graded(weight == 2, True),
        trial.sentence(),
        consequence,
        remedy,
        code,
        measures,
    )


def _sparse(fit: Fit) -> str:
    """A sentence on levels or outcomes that too few rows inform, if there are any."""
    design, sentences = fit.design, []
    for variable in design.variables:
        if variable.levels:
            counts = design.tally(variable.name).by_code
            if rare := [
                level
                for level, count in zip(variable.levels, counts)
                if 0 < count < min(5, counts.max() / 2)
            ]:
                sentences.append(
                    f"Fewer than 5 rows inform {variable.name} at {listing(rare, most=4)}."
                )
    if not fit.traits.has_errors and fit.df_model:
        events = count_events(design)
        if (each := min(events, fit.n - events) / fit.df_model) < 10:
            sentences.append(
                f"The rarer outcome occurs only {each:.1f} times for each coefficient; under 10, "
                "odds ratios tend to be exaggerated."
            )
    return " ".join(sentences[:3])
