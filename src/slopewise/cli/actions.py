"""What the commands do that is more than one call. It loads only once a command runs."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from slopewise.cli import session
from slopewise.cli.options import Fitting, Source
from slopewise.cli.session import Destination
from slopewise.diagnostics.conditions import Checks
from slopewise.diagnostics.findings import Study
from slopewise.document import files, formats
from slopewise.document.blocks import Column, Document, Table
from slopewise.errors import SlopewiseError, printable, quoted
from slopewise.inference.overview import glance
from slopewise.inference.prediction import Predictor
from slopewise.model import Model
from slopewise.numerics.memory import require_memory
from slopewise.report.summary import summary
from slopewise.sources.files import Reading, open_table
from slopewise.sources.table import table_in_memory


def show_fit(model: Model, destination: Destination) -> None:
    if destination.format == "json":
        destination.write(
            None,
            [model],
            records=model.records(),
            key="coefficients",
            model=glance(model.estimates),
        )
    else:  # on a terminal the notices are already on standard error
        notices = tuple(model.notices) if destination.target else ()
        destination.write(
            summary(model.estimates, notices) if not destination.is_table else None,
            records=model.records(),
        )


_SHELL_TERMS = {
    r"^m\.boxcox\(\)": "slopewise boxcox DATA FORMULA",
    r"^m\.bootstrap\(\)": "slopewise bootstrap DATA FORMULA --cluster COLUMN",
    r"^m\.(influence|with_and_without)\(.*": "slopewise influence DATA FORMULA",
    r'^m\.with_se\("(\w+)"\)': r"--se \1",
    r"^sw\.lad\(.*": "--model lad",
    r"^(m\..*)": r"\1  # in Python, where m is the model",
    r"random_sample=True": "--random-sample",
    r"\b(cluster|time)=(?=[ .])": r"--\1",
}


def in_shell_terms(checks: Checks) -> Checks:
    """Remedies as commands and flags, where the command line has them."""

    def said(text: str) -> str:
        for pattern, replacement in _SHELL_TERMS.items():
            text = re.sub(pattern, replacement, text)
        return text

    findings = [replace(f, remedy=said(f.remedy), code=said(f.code)) for f in checks.findings]
    return replace(checks, findings=findings)


def write_report(
    source: Source,
    formula: str,
    fitting: Fitting,
    output: Path,
    study: dict[str, Any],
    reps: int | None,
    seed: int | None,
) -> bool:
    """Whether any check was serious."""
    from slopewise.report.full import full_report  # Numba is slow to import

    target = files.check_report_target(output, session.protected(source.data))
    model = session.fit(source, formula, fitting)
    report = full_report(
        model.estimates, tuple(model.notices), Study.of(study), reps, seed, target.name
    )
    files.save(report.document, target)
    print(printable(f"Wrote {target}"), file=sys.stderr)
    return bool(report.checks.serious)


def _settings(at: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for setting in at:
        name, equals, value = setting.partition("=")
        if not equals:
            raise SlopewiseError(f"--at takes COLUMN=VALUE, not {quoted(setting)}.")
        found.setdefault(name.strip(), []).append(value)
    return found


def show_predictions(
    model: Model,
    source: Source,
    new: str | None,
    at: list[str],
    interval: str | None,
    scale: str,
    destination: Destination,
) -> None:
    design = model.estimates.fit.design
    if new and at:
        raise SlopewiseError("Give the new rows with --new or with --at, not both.")
    table, given = design.table, _settings(at)
    if at:
        table = table_in_memory(
            {name: values[0] if len(values) == 1 else values for name, values in given.items()}
        )
    elif new:
        table = open_table(
            Reading(session.path_of(new) or "-", None, source.decimal, source.dates, source.stream),
            design.formula.predictors,
        )
    predictor = Predictor.of(model.estimates, table, interval, scale)
    if table.streamed(predictor.columns):
        if destination.format in ("csv", "parquet"):
            session.say(predictor.notices)
            destination.sink(predictor.lazily(table, named=True))
            return
        what = f"Showing {table.size:,} predictions as {destination.format}"
        require_memory(150 * table.size, what, "Write them with -o FILE.csv or -o FILE.parquet.")
    found, notices = predictor(table)
    notices = [*(table.notices if new else ()), *notices]
    records = {"row": table.row_labels(np.arange(table.size)), **found}
    columns = [
        Column(name, np.resize(values, table.size).tolist(), "text")
        for name, values in given.items()
    ]
    columns = [
        *(columns or [Column("row", records["row"], "text")]),
        Column("estimate", found["estimate"], "precise"),
    ]
    if interval:
        heading = f"{formats.level(model.estimates.level)} {interval} interval"
        columns.append(
            Column(heading, list(zip(found["conf_low"], found["conf_high"])), "interval")
        )
    columns.append(Column("extrapolated", np.where(found["extrapolated"], "yes", ""), "text"))
    if not destination.is_table:
        session.say(notices)
    destination.write(
        Document(f"Predictions from {model.formula}", [Table(columns)]),
        [model],
        records=records,
        notices=notices,
    )
