"""The methods paragraph, and what is needed to get the same numbers again."""

import hashlib
import os
import shlex
from dataclasses import fields
from importlib.metadata import version
from typing import Any

import numpy as np

from slopewise.design.design import Design
from slopewise.diagnostics.findings import Study
from slopewise.document import formats
from slopewise.document.blocks import Block, Code, Paragraph
from slopewise.errors import counted
from slopewise.inference.estimates import Estimates
from slopewise.report.summary import method_words
from slopewise.resampling.side_by_side import Inference


def fingerprint(design: Design) -> str:
    """A hash of the values that were fitted, whatever file or library held them."""
    columns = sorted(design.encoding.columns.items())
    names = [(request[0], tuple(getattr(column, "levels", ()))) for request, column in columns]
    values = design.digest([request for request, _ in columns])
    return hashlib.sha256(repr((names, values)).encode()).hexdigest()[:16]


def _fit_options(estimates: Estimates) -> dict[str, Any]:
    fit = estimates.fit
    specification, estimator = fit.design.specification, fit.estimator
    options = {
        "se": estimates.covariance.name,
        "lags": estimates.covariance.lags,
        **{role: getattr(specification, role) for role in ("cluster", "weights", "time")},
        "level": None if estimates.level == 0.95 else estimates.level,
        "event": fit.design.response.levels[1]
        if estimator.traits.target == "probability"
        else None,
        "firth": estimator.firth or None,
        "quantile": estimator.tau,
    }
    return {name: value for name, value in options.items() if value is not None}


def _flags(options: dict[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        flag = {"labels": "--name", "units": "--unit"}.get(name, "--" + name.replace("_", "-"))
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{flag[2:]}")
        else:
            values = (
                [f"{k}={v}" for k, v in value.items()]
                if isinstance(value, dict)
                else np.ravel(value).tolist()
            )
            words += [word for one in values for word in (flag, str(one))]
    return words


def command(estimates: Estimates, study: Study, seed: int, reps: int | None, output: str) -> str:
    """A shell command if the data came from a file, and otherwise a Python call."""
    fit, table = estimates.fit, estimates.fit.design.table
    stated = {
        f.name: getattr(study, f.name)
        for f in fields(study)
        if getattr(study, f.name) != getattr(Study(), f.name)
    }
    stated |= {"seed": seed} | ({"reps": reps} if reps else {})
    options, formula, excluded = (
        _fit_options(estimates),
        str(fit.design.formula),
        fit.design.specification.excluded,
    )
    if table.path and not table.extra and not excluded and "time" not in stated:
        reading = {
            "sheet": table.sheet,
            "decimal": table.dialect.decimal,
            "dates": table.dialect.dates,
        }
        options = {
            "model": fit.traits.name,
            **options,
            **{k: v for k, v in reading.items() if v},
            **stated,
        }
        return shlex.join(
            [
                "slopewise",
                "report",
                table.path.name if table.path.exists() else os.path.relpath(table.path),
                formula,
                *_flags(options),
                "-o",
                output,
            ]
        )

    def arguments(named: dict[str, Any]) -> str:
        return "".join(f", {k}={k if v == f'{k}=' else repr(v)}" for k, v in named.items())

    without = f".without({table.row_labels(np.array(excluded)).tolist()!r})" if excluded else ""
    return (
        f"sw.{fit.traits.name}({formula!r}, "
        f"data{arguments(options)}){without}.report({output!r}{arguments(stated)})"
    )


def methods(
    estimates: Estimates, inference: Inference, study: Study, reps: int | None, output: str
) -> list[Block]:
    fit, design = estimates.fit, estimates.fit.design
    how = {
        "mean": "least squares",
        "probability": "logistic regression",
        "quantile": "quantile regression",
    }[fit.traits.target]
    how = f"weighted {how}" if design.specification.weights else how
    how += " with Firth's penalty" * fit.estimator.firth
    dropped = f", after dropping {design.dropped:,} that had a missing value or no weight" * bool(
        design.dropped
    )
    others = [
        answer.label
        for name, answer in inference.answers.items()
        if name in ("bootstrap", "permutation")
    ]
    text = (
        f"We fitted {design.formula} by {how} to {counted(fit.n, 'row')}{dropped}. Tests and "
        f"{formats.level(estimates.level)} intervals use standard errors chosen before the "
        f"analysis: {method_words(estimates)}. "
        + (
            f"We compared them with simulation ({'; '.join(others)}; seed {inference.seed}). "
            if others
            else ""
        )
        + (
            "Conditions were graded by the size of each departure and its consequence, and no "
            "row was removed for its influence."
        )
    )
    software = ", ".join(
        f"{name} {version(name)}" for name in ("slopewise", "numpy", "scipy", "numba", "polars")
    )
    return [
        Paragraph(text),
        Paragraph(
            f"Software: {software}. Data fingerprint: {fingerprint(design)}. To reproduce this "
            "report:",
            "note",
        ),
        Code(command(estimates, study, inference.seed, reps, output)),
    ]
