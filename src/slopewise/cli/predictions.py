"""The predict command: where its new rows come from, and how they are shown."""

import re

import numpy as np

from slopewise.cli import session
from slopewise.cli.options import Source
from slopewise.cli.session import Destination
from slopewise.design.design import Design
from slopewise.document import formats
from slopewise.document.blocks import Column, Document, Table
from slopewise.errors import SlopewiseError, quoted
from slopewise.inference.prediction import Predictor
from slopewise.model import Model
from slopewise.numerics.memory import require_memory
from slopewise.sources.columns import Numbers
from slopewise.sources.files import Reading, open_table
from slopewise.sources.table import table_in_memory

_LIST = re.compile(r"[-+\d.e ]+(,[-+\d.e ]+)+")


def _refuse_lists(design: Design, name: str, value: str) -> None:
    """60,80 could be one number or two."""
    dialect, columns = design.table.dialect, design.encoding.columns
    if isinstance(columns.get((name, "natural")), Numbers) and _LIST.fullmatch(value):
        mark = dialect.decimal or (dialect.infer_decimal and dialect.infer_decimal())
        if mark != "," or value.count(",") > 1:
            raise SlopewiseError(
                f"--at {name}={value} could be one number or several. Write a number without "
                f"commas, and repeat the option for more: --at {name}=1.5 --at {name}=2000."
            )


def _settings(design: Design, at: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for setting in at:
        name, equals, value = setting.partition("=")
        if not equals:
            raise SlopewiseError(f"--at takes COLUMN=VALUE, not {quoted(setting)}.")
        _refuse_lists(design, name.strip(), value)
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
    table, given = design.table, _settings(design, at)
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
