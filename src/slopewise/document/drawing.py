"""Charts drawn with Matplotlib, leaving its global state as it was."""

import io
import math
import warnings
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len, set_cell_size

from slopewise.document.charts import (
    Band,
    Bars,
    Boxes,
    Chart,
    Colour,
    DateLabel,
    Intervals,
    Line,
    Mark,
    Panel,
    Points,
    Rule,
)
from slopewise.errors import SlopewiseError, printable
from slopewise.numerics.parallel import fork_safe_lock

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#333333")
_ROLES = {
    "data": "#64748b",
    "fit": "#0072b2",
    "contrast": "#e69f00",
    "alert": "#d55e00",
    "muted": "#9aa3af",
}
_LITERAL = {"parse_math": False, "usetex": False}
_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "slopewise", "pdf.fonttype": 42}
_saving_lock = fork_safe_lock()


def _colour(colour: Colour) -> str:
    return _SERIES[colour % len(_SERIES)] if isinstance(colour, int) else _ROLES[colour]


def _fitted(text: str, width: int) -> str:
    text = printable(text)
    if cell_len(text) <= width:
        return text
    tail = text[-(width // 2) :]  # a level's name comes last
    tail = tail if cell_len(tail) < width - 4 else tail[len(tail) // 2 :]
    return set_cell_size(text, width - cell_len(tail) - 1).rstrip() + "…" + tail


def _draw_points(axes: Any, mark: Points, colour: str) -> Any:
    count = max(len(mark.x), 1)
    strong = mark.colour == "alert"
    (artist,) = axes.plot(
        mark.x,
        mark.y,
        "o",
        color=colour,
        markersize=4.5 if strong else float(np.clip(14 / count**0.25, 1.8, 4.5)),
        markeredgewidth=0,
        alpha=1.0 if strong else float(np.clip(4 / count**0.33, 0.25, 0.85)),
        rasterized=count > 400,
    )
    middle = np.mean(axes.dataLim.intervalx)
    for name, x, y in zip(mark.names, mark.x, mark.y):
        left = x > middle
        axes.annotate(
            _fitted(name, 20),
            (x, y),
            (-5 if left else 5, -2.5),
            textcoords="offset points",
            ha="right" if left else "left",
            fontsize=7.5,
            **_LITERAL,
        )
    return artist


def _draw_mark(axes: Any, mark: Mark) -> Any:
    colour = _colour(mark.colour)
    match mark:
        case Points():
            return _draw_points(axes, mark, colour)
        case Line():
            style = "--" if mark.dashed else "-"
            return axes.plot(mark.x, mark.y, style, color=colour, linewidth=1.7)[0]
        case Band():
            return axes.fill_between(mark.x, mark.low, mark.high, color=colour, alpha=0.2, lw=0)
        case Bars():
            x, y = np.repeat(mark.edges, 2), np.r_[0, np.repeat(mark.heights, 2), 0]
            artist = axes.fill_between(x, y, color=colour, alpha=0.4, linewidth=0)
            artist.sticky_edges.y.append(0)
            return artist
        case Rule():
            draw = axes.axvline if mark.vertical else axes.axhline
            return draw(mark.at, color=colour, linewidth=1.6 if mark.label else 0.9, zorder=1.5)
        case Intervals():
            axes.hlines(mark.position, mark.low, mark.high, color=colour, linewidth=2, zorder=3)
            return axes.plot(mark.estimate, mark.position, "o", color=colour, ms=5, zorder=3)[0]
        case Boxes():
            at = np.arange(len(mark.summary))
            low, first, median, third, high = mark.summary.T
            axes.hlines(np.r_[at, at], np.r_[low, third], np.r_[first, high], colour, lw=1)
            axes.vlines(median, at - 0.28, at + 0.28, color=colour, linewidth=2)
            return axes.barh(at, third - first, 0.56, first, color=colour, alpha=0.3)


def _mark_dates(axis: Any, most: int) -> None:
    first, last = axis.get_view_interval()
    counts_as_we_do = dates.get_epoch().startswith("1970-01-01T00:00")
    if counts_as_we_do and first > -6e5 and last < 2e6:  # within its calendar
        locator = dates.AutoDateLocator(minticks=2, maxticks=most)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _draw_panel(axes: Any, panel: Panel, width: float) -> None:
    drawn = [(_draw_mark(axes, mark), mark.label) for mark in panel.marks]
    letters = int(width * 11)
    axes.set_xlabel(_fitted(panel.x_label, letters), fontsize=9, **_LITERAL)
    axes.set_ylabel(_fitted(panel.y_label, 34), fontsize=9, **_LITERAL)
    title = _fitted(panel.title, letters - 4)
    axes.set_title(title, loc="left", y=1, fontsize=9.5, fontweight="bold", **_LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_ROLES["muted"])
    axes.tick_params(labelsize=8, length=3, color=_ROLES["muted"])
    axes.xaxis.set_major_locator(MaxNLocator(max(3, int(width * 1.3)), steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(scilimits=(-4, 6))
    if isinstance(panel.x_label, DateLabel):
        _mark_dates(axes.xaxis, max(5, int(width * 1.4)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(8)
    if panel.categories:
        names = [_fitted(name, int(width * 6)) for name in panel.categories]
        axes.set_yticks(range(len(names)), names, **_LITERAL)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.use_sticky_edges = False
    elif not panel.y_ticks:
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    if panel.y_limits:
        axes.set_ylim(panel.y_limits)
    if labelled := [(artist, _fitted(label, 32)) for artist, label in drawn if label]:
        legend = axes.legend(
            *zip(*labelled), fontsize=7.5, handlelength=1.4, framealpha=0.7, edgecolor="none"
        )
        for text in legend.get_texts():
            text.update(_LITERAL)


def _panel_size(chart: Chart, panel: Panel) -> tuple[float, float]:
    if chart.small:
        return 1.9, 1.6
    width, height = {1: (5.8, 3.5), 2: (4.0, 2.9)}.get(min(chart.columns, len(chart.panels))) or (
        3.0,
        2.4,
    )
    return width, 1.0 + 0.27 * max(len(panel.categories), 3) if panel.categories else height


def draw(chart: Chart, ax: Any = None) -> Figure:
    """The chart as a new figure, or on the given axes (one for each panel)."""
    sizes = np.array([_panel_size(chart, panel) for panel in chart.panels])
    width, height = sizes.max(axis=0)
    if ax is None:
        columns = min(chart.columns, len(chart.panels))
        rows = math.ceil(len(chart.panels) / columns)
        figure = _NotebookFigure((width * columns, height * rows), layout="constrained")
        all_axes: list[Any] = [
            figure.add_subplot(rows, columns, k + 1) for k in range(len(chart.panels))
        ]
    else:
        all_axes = list(np.ravel(ax))
        if len(all_axes) < len(chart.panels):
            raise SlopewiseError(
                f"This plot has {len(chart.panels)} panels but ax= has {len(all_axes)}. "
                "Pass one Axes for each panel, or leave ax out."
            )
    for axes, panel in zip(all_axes, chart.panels):
        _draw_panel(axes, panel, width)
    return all_axes[0].figure


class _NotebookFigure(Figure):
    """Shows itself in a notebook without being registered with pyplot."""

    def _repr_png_(self) -> bytes:
        return image(self, "png")


def panel_figure(chart: Chart, panel: Panel) -> Figure:
    """One panel alone, so that a page can reflow them. Fixed margins save a layout pass."""
    width, height = _panel_size(chart, panel)
    figure = Figure((width, height))
    longest = min(max(map(cell_len, panel.categories), default=0), int(width * 6))
    left = 0.25 + 0.072 * longest if longest else 0.72 if panel.y_ticks else 0.15
    top = 0.3 if panel.title else 0.18
    box = (left / width, 0.5 / height, 1 - (left + 0.15) / width, 1 - (0.5 + top) / height)
    axes = figure.add_axes(box)
    _draw_panel(axes, panel, width)
    axes.xaxis.set_label_coords(0.5, -0.27 / (height - 0.5 - top))
    axes.yaxis.set_label_coords(-(left - 0.2) / (width - left - 0.15), 0.5)
    return figure


def image(figure: Figure, kind: str) -> bytes:
    """The figure as 'svg', 'png' or 'pdf'; equal figures give equal bytes."""
    buffer = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    with _saving_lock, mpl.rc_context(_SAVING), warnings.catch_warnings():
        if kind == "svg":  # the browser sets the text, with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.savefig(buffer, format=kind, dpi=150, metadata=undated)
    return buffer.getvalue()
