"""From options to a model, and from a result to standard output or a file."""

import atexit
import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from slopewise import api, datasets
from slopewise.cli.options import Fitting, Output, Source
from slopewise.design.build import design_of
from slopewise.design.coding import Variable
from slopewise.document import files, latex, markdown, terminal
from slopewise.document.blocks import Document, Paragraph
from slopewise.errors import SlopewiseError, choose, first_line, printable, quoted
from slopewise.formula.terms import columns_named
from slopewise.inference.overview import glance
from slopewise.model import Model
from slopewise.report.summary import summary
from slopewise.sources.files import Reading, open_table
from slopewise.sources.folders import POLARS_ERRORS, parquet_files
from slopewise.sources.frames import Records, to_frame
from slopewise.sources.table import Table

_FORMAT_OF = {
    ".json": "json",
    ".csv": "csv",
    ".md": "md",
    ".tex": "latex",
    ".html": "html",
    ".parquet": "parquet",
}
_ONLY_FOR = {
    "event": ("logit",),
    "firth": ("logit",),
    "quantile": ("lad",),
    "time": ("ols", "logit"),
    "lags": ("ols", "logit"),
}


def say(notices: Iterable[str]) -> None:
    for notice in dict.fromkeys(notices):
        print(terminal.render(Document("", [Paragraph(f"Note: {notice}")])), file=sys.stderr)


def path_of(data: str) -> Path | None:
    if data.startswith("example:"):
        return datasets.path(data.removeprefix("example:"))
    return None if data == "-" else Path(data).expanduser()


def load(source: Source, formulas: Iterable[str], others: Iterable[str | None] = ()) -> Table:
    wanted = [
        *(name for formula in formulas for name in columns_named(formula)),
        *filter(None, others),
    ]
    if source.scheduler:
        _connect(source.scheduler)
    reading = Reading(
        path_of(source.data) or "-",
        source.sheet,
        source.decimal,
        source.dates,
        source.stream,
        bool(source.scheduler),
    )
    return open_table(reading, list(dict.fromkeys(wanted)))


def _connect(address: str) -> None:
    try:
        from slopewise.sources.cluster import connect

        atexit.register(connect(address).close)
    except ImportError:
        raise SlopewiseError("--scheduler needs Dask: pip install 'slopewise[dask]'.") from None


def _estimator_name(response: Variable, fitting: Fitting) -> str:
    if fitting.model:
        return choose("--model", fitting.model, ["ols", "logit", "lad"])
    if fitting.quantile is not None:
        return "lad"
    if fitting.event is not None or fitting.firth:
        return "logit"
    if len(response.levels) == 2:
        say([f"{response.name} has two labels, so this is a logistic regression (--model logit)."])
        return "logit"
    return "ols"


def _stated(fitting: Fitting) -> dict[str, Any]:
    return {
        k: v for k, v in dataclasses.asdict(fitting).items() if v is not None and v is not False
    }


def refuse_unused(fitting: Fitting, job: str, *used: str) -> None:
    for option in _stated(fitting):
        if option not in used:
            raise SlopewiseError(f"--{option} does not apply to {job}. Leave it out.")


def fit_all(source: Source, formulas: list[str], fitting: Fitting) -> list[Model]:
    roles = {"cluster": fitting.cluster, "weights": fitting.weights, "time": fitting.time}
    table = load(source, formulas, roles.values())
    designs = [design_of(formula, table, **roles) for formula in formulas]
    name, stated = _estimator_name(designs[0].response, fitting), _stated(fitting)
    refuse_unused(
        fitting, f"--model {name}", *(o for o in stated if name in _ONLY_FOR.get(o, (name,)))
    )
    options = {option: value for option, value in stated.items() if option not in ("model", *roles)}
    models = [api.fit_design(name, design, **options) for design in designs]
    say(notice for model in models for notice in model.notices)
    return models


def fit(source: Source, formula: str, fitting: Fitting) -> Model:
    return fit_all(source, [formula], fitting)[0]


def rows_of(records: Records) -> list[dict[str, Any]]:
    return to_frame(records, "polars").to_dicts()


def _json_safe(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, Mapping):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _csv(records: Records) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets a leading quote."""
    frame = to_frame(records, "polars")
    text = pl.col(pl.String).map_elements(printable, pl.String).str.replace(r"^(\s*[-=+@])", "'$1")
    return frame.with_columns(text).rename(printable).write_csv()


def _would_match(target: Path, given: Path) -> bool:
    """Whether a folder or a pattern would take in a new file."""
    target, pattern = target.resolve(), str(given.resolve())
    return any(path.match(pattern) for path in (target, *target.parents))


@dataclasses.dataclass(frozen=True)
class Destination:
    """Made before any work, so that a bad name or format fails at once."""

    format: str
    target: Path | None

    @classmethod
    def of(cls, output: Output, *inputs: str) -> "Destination":
        target = (
            None
            if output.output in (None, Path("-"))
            else files.check_target(output.output, protected(*inputs))
        )  # type: ignore[arg-type]
        implied = _FORMAT_OF.get(target.suffix.lower(), "text") if target else "text"
        kind = choose("--format", output.format or implied, ["text", *_FORMAT_OF.values()])
        for given in filter(None, map(path_of, inputs)):
            if target and kind == "parquet" and _would_match(target, given):
                raise SlopewiseError(
                    f"{quoted(target)} would become part of the data in {quoted(given)}. Write it "
                    "somewhere else."
                )
        return cls(kind, target)

    @property
    def is_table(self) -> bool:
        return self.format in ("json", "csv", "parquet")

    def sink(self, table: pl.LazyFrame) -> None:
        """Write a table as it is worked out, as CSV or Parquet."""
        write = table.sink_parquet if self.format == "parquet" else table.sink_csv
        try:
            if not self.target:
                write(sys.stdout.buffer)
                return
            with files.drafted(self.target) as draft:
                write(draft)
        except POLARS_ERRORS as error:
            if "Broken pipe" in str(error):  # Polars gives it no type of its own
                raise BrokenPipeError from None
            raise SlopewiseError(f"Cannot write the table: {first_line(error)}.") from None

    def _text(
        self, result: Any, records: Records | None, extra: Mapping[str, Any], key: str
    ) -> str:
        if self.format in ("json", "csv"):
            records = result.records() if records is None else records
            if self.format == "csv":
                return _csv(records)
            return (
                json.dumps(_json_safe({key: rows_of(records), **extra}), indent=2, allow_nan=False)
                + "\n"
            )
        document = result if isinstance(result, Document) else result.describe()
        if self.format == "html":
            from slopewise.document import html  # Jinja is slow to import

            return html.render(document, page=True)
        if self.format == "text":
            return terminal.render(document) + "\n"
        return (markdown if self.format == "md" else latex).render(document)

    def write(
        self,
        result: Any,
        models: Iterable[Model] = (),
        *,
        records: Records | None = None,
        key: str = "results",
        **extra: Any,
    ) -> None:
        """`result` is a `Result` or, with `records`, a `Document`. `extra` goes into JSON only."""
        own = [*getattr(result, "notices", ()), *extra.pop("notices", ())]
        if self.is_table:
            say(own)
        if self.format == "parquet":
            self.sink(to_frame(result.records() if records is None else records, "polars").lazy())
            return
        notices = [*(notice for model in models for notice in model.notices), *own]
        text = self._text(result, records, {**extra, "notices": list(dict.fromkeys(notices))}, key)
        if self.target:
            files.write_atomically(self.target, text.encode())
        elif self.format == "text":
            print(text, end="", flush=True)
        else:  # bound for a file or a program, so UTF-8 whatever the locale
            sys.stdout.buffer.write(text.encode())
            sys.stdout.flush()


def protected(*inputs: str) -> list[Path | None]:
    """The files that an output must not replace, the one behind standard input included."""
    paths = [path_of(data) or Path("/dev/stdin") for data in inputs]
    return [*paths, *(file for path in paths for file in parquet_files(path))]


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
