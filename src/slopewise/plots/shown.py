"""The rows that a plot shows, and the marks that most plots share."""

from dataclasses import dataclass

import numpy as np

from slopewise.document.charts import DateLabel, Line, Mark, Panel, Points
from slopewise.document.summaries import box_plots
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array
from slopewise.numerics.grouping import split_by
from slopewise.numerics.smoothing import smooth
from slopewise.sources.table import Request

MOST_POINTS, MOST_PANELS, _MOST_LEVELS = 3_000, 24, 20


@dataclass(frozen=True)
class Shown:
    fit: Fit
    rows: Rows
    random: Array  # which of them belong to the sample; only those may shape a curve

    @classmethod
    def of(cls, fit: Fit, most: int = MOST_POINTS) -> "Shown":
        if fit.n <= most:
            return cls(fit, fit.sample(most), np.ones(fit.n, bool))
        fit.design.sample(most)  # its one pass serves later plots too
        sample = fit.design.sampled_rows(most)
        chosen = np.unique(np.concatenate([sample, *(largest.rows for largest in fit.extremes())]))
        return cls(fit, fit.rows_of(fit.design.take(chosen)), np.isin(chosen, sample))

    def caption(self, text: str) -> str:
        if self.random.all() and len(self.random) == self.fit.n:
            return text
        return (
            f"{text} Shown: a fixed random {self.random.sum():,} of {self.fit.n:,} rows, and the "
            "most extreme."
        )

    def trend(
        self, x: Array, y: Array, colour: str = "alert", weights: Array | None = None
    ) -> Line:
        own = self.random
        return Line(*smooth(x[own], y[own], None if weights is None else weights[own]), colour)

    def axis(self, request: Request) -> tuple[Array, str]:
        """A numeric column's values and label."""
        is_date = getattr(self.fit.design.encoding.columns[request], "is_date", False)
        return self.rows.block[request], DateLabel(request[0]) if is_date else request[0]

    def boxes(self, request: Request, y: Array, y_label: str) -> Panel:
        """Box plots of `y` for a factor's levels, or for the commonest of many."""
        levels = self.fit.design.levels(request)
        groups = split_by(self.rows.block[request], y)
        sizes = np.array([len(group) for group in groups])
        kept = np.sort(
            np.argsort(-sizes, kind="stable")[: min(_MOST_LEVELS, np.count_nonzero(sizes))]
        )
        title = request[0] + f" ({len(kept)} commonest)" * (len(kept) < len(levels))
        return Panel(
            box_plots([groups[k] for k in kept]),
            y_label,
            title=title,
            categories=[levels[k] for k in kept],
        )


def sample_words(fit: Fit, most: int) -> str:
    """The end of a caption, if the picture has only a sample of the rows."""
    return f" It shows a fixed random {most:,} of {fit.n:,} rows." * (fit.n > most)


def windows(x: Array, weights: Array, values: Array, count: int) -> tuple[Array, Array, Array]:
    """In windows of x with about equal counts: the mean x, the mean value and the total weight."""
    edges = np.unique(np.quantile(x, np.arange(1, count) / count))
    window = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    total = np.bincount(window, weights)
    return (
        np.bincount(window, x) / np.bincount(window),
        np.bincount(window, weights * values) / total,
        total,
    )


def scatter(shown: Shown, x: Array, y: Array) -> list[Mark]:
    return [Points(x, y), shown.trend(x, y)]
