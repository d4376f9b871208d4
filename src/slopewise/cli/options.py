"""Options that several commands share, declared once as groups."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from slopewise.errors import SlopewiseError, quoted


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=text, metavar=metavar, show_default=False)


Formula = Annotated[
    str, Argument(metavar="FORMULA", help="Such as 'y ~ x + g'.", show_default=False)
]
Seed = Annotated[int | None, option("Makes the random draws repeatable.", "N")]
Reps = Annotated[int | None, option("Replicates to draw; usually 9999.", "N")]
Label = Annotated[str | None, option("A column that names the rows.", "COLUMN")]
Strict = Annotated[bool, option("Exit with status 1 if a check is serious.", None, "--strict")]


@dataclass(frozen=True)
class Source:
    data: Annotated[
        str,
        Argument(
            metavar="DATA",
            help="A CSV, text, Excel or Parquet file; a folder or pattern of Parquet files; - for "
            "standard input; or example:penguins.",
            show_default=False,
        ),
    ]
    sheet: Annotated[str | None, option("A workbook's sheet, by name or number.", "SHEET")] = None
    decimal: Annotated[str | None, option("The decimal mark, if it is ambiguous.", ".|,")] = None
    dates: Annotated[str | None, option("The order in dates, if it is ambiguous.", "dmy|mdy")] = (
        None
    )
    stream: Annotated[
        bool | None, option("Read the rows again for each pass. Default: if many.")
    ] = None
    scheduler: Annotated[str | None, option("Read them on this Dask cluster.", "ADDRESS")] = None


@dataclass(frozen=True)
class Fitting:
    model: Annotated[
        str | None, option("Default: ols, or logit for a response of two labels.", "ols|logit|lad")
    ] = None
    se: Annotated[
        str | None, option("HC2, classical, HC0 to HC4, adaptive, HAC or CR1 to CR3.", "KIND")
    ] = None
    cluster: Annotated[str | None, option("Groups of related rows.", "COLUMN")] = None
    weights: Annotated[str | None, option("Precision weights.", "COLUMN")] = None
    time: Annotated[str | None, option("The rows' order in time.", "COLUMN")] = None
    lags: Annotated[int | None, option("Lags for HAC errors.", "N")] = None
    level: Annotated[float | None, option("Confidence level. Default: 0.95.", "SHARE")] = None
    event: Annotated[str | None, option("For logit, the label to model.", "LABEL")] = None
    firth: Annotated[bool, option("For logit, add Firth's penalty.", None, "--firth")] = False
    quantile: Annotated[float | None, option("For lad. Default: 0.5.", "SHARE")] = None


@dataclass(frozen=True)
class Output:
    format: Annotated[
        str | None,
        option(
            "text, json, csv, md, latex, html or parquet. Default: from -o, else text.", "FORMAT"
        ),
    ] = None
    output: Annotated[Path | None, option("Write to this file.", "FILE", "--output", "-o")] = None


@dataclass(frozen=True)
class Stated:
    random_sample: Annotated[bool | None, option("Whether the rows are a random sample.")] = None
    population: Annotated[str | None, option("What the rows are a sample of.", "TEXT")] = None
    population_size: Annotated[int | None, option("How many it has.", "N")] = None
    census: Annotated[bool, option("The rows are the whole population.", None, "--census")] = False
    randomized: Annotated[
        list[str] | None, option("A predictor that was assigned at random.", "COLUMN")
    ] = None
    label: Label = None
    name: Annotated[list[str] | None, option("Words for a column.", "COLUMN=TEXT")] = None
    unit: Annotated[list[str] | None, option("A column's unit.", "COLUMN=UNIT")] = None

    def study(self) -> dict[str, Any]:
        stated = dataclasses.asdict(self)
        return {
            "labels": _pairs("--name", stated.pop("name")),
            "units": _pairs("--unit", stated.pop("unit")),
            **stated,
        }


def _pairs(flag: str, items: list[str] | None) -> dict[str, str]:
    for item in items or []:
        if "=" not in item:
            raise SlopewiseError(f"{flag} takes COLUMN=TEXT, not {quoted(item)}.")
    return dict(item.split("=", 1) for item in items or [])


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a parameter that is a group, and hand the command the group."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation
        for name, p in parameters.items()
        if dataclasses.is_dataclass(p.annotation)
    }
    flat = [
        field.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for field in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        built = {
            name: group(**{f.name: given.pop(f.name) for f in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**built, **given)

    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered
