"""Two small real data sets, as Polars tables. On the command line, write `example:penguins`."""

from pathlib import Path

import polars as pl

from slopewise.errors import choose
from slopewise.sources.forks import with_polars

NAMES = ("penguins", "engel")


def path(name: str) -> Path:
    """The data set's CSV file."""
    return Path(__file__).with_name(f"{choose('The data set', name, NAMES)}.csv")


def load(name: str) -> pl.DataFrame:
    return with_polars(pl.read_csv, path(name), infer_schema_length=None)


def penguins() -> pl.DataFrame:
    """The sizes of 344 penguins of three species near Palmer Station, Antarctica, 2007 to 2009.

    Collected by Kristen Gorman with the Palmer Station Long Term Ecological Research programme,
    and published by Horst, Hill and Gorman (2020) in the package palmerpenguins. Licence: CC0.
    """
    return load("penguins")


def engel() -> pl.DataFrame:
    """Yearly income and spending on food, in francs, of 235 Belgian working-class households.

    From Ernst Engel (1857), as used by Koenker and Bassett (1982) and distributed with
    statsmodels. Public domain.
    """
    return load("engel")
