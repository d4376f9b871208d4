"""Pictures as data: marks in panels. Only `drawing` knows Matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass

from slopewise.numerics import Array

# A role ("data", "fit", "contrast", "alert", "muted"), or the number of a series.
Colour = str | int


@dataclass(frozen=True)
class Points:
    x: Array
    y: Array
    colour: Colour = "data"
    label: str = ""
    names: Sequence[str] = ()  # written beside the points


@dataclass(frozen=True)
class Line:
    x: Array
    y: Array
    colour: Colour = "fit"
    label: str = ""
    dashed: bool = False


@dataclass(frozen=True)
class Band:
    x: Array
    low: Array
    high: Array
    colour: Colour = "fit"
    label: str = ""


@dataclass(frozen=True)
class Bars:
    edges: Array
    heights: Array
    colour: Colour = "data"
    label: str = ""


@dataclass(frozen=True)
class Rule:
    at: float
    vertical: bool = False
    colour: Colour = "muted"
    label: str = ""


@dataclass(frozen=True)
class Intervals:
    """Horizontal ranges, each with a dot at its estimate."""

    position: Array
    estimate: Array
    low: Array
    high: Array
    colour: Colour = "fit"
    label: str = ""


@dataclass(frozen=True)
class Boxes:
    """Horizontal box plots at 0, 1, ...; a row of `summary` is whisker, quartiles, whisker."""

    summary: Array
    colour: Colour = "data"
    label: str = ""


Mark = Points | Line | Band | Bars | Rule | Intervals | Boxes


class DateLabel(str):
    """The label of an axis whose values are days since 1970."""


@dataclass(frozen=True)
class Panel:
    marks: Sequence[Mark]
    x_label: str = ""
    y_label: str = ""
    title: str = ""
    categories: Sequence[str] = ()  # names for y = 0, 1, ..., from the top down
    y_limits: tuple[float, float] | None = None
    y_ticks: bool = True


@dataclass(frozen=True, eq=False)
class Chart:
    panels: Sequence[Panel]
    caption: str  # also the text for readers who cannot see the picture
    columns: int = 3
    small: bool = False  # many thumbnails that must be seen together
