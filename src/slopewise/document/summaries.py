"""Marks that stay readable however many values there are."""

from collections.abc import Sequence

import numpy as np

from slopewise.document.charts import Bars, Boxes, Colour, Mark, Points
from slopewise.numerics import Array


def histogram(
    values: Array, colour: Colour = "data", label: str = "", *, trim: float = 0.0
) -> Bars:
    """Heights are densities. `trim` is the share at each end that may lie outside the picture."""
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [trim, 1 - trim]) if len(values) else (0.0, 0.0)
    if high - low <= 1e-12 * abs(high):
        low, high = low - (abs(low) or 1) / 100, high + (abs(high) or 1) / 100
    bins = int(np.clip(2 * len(values) ** 0.38, 6, 60))
    counts, edges = np.histogram(values, bins, (low, high))
    return Bars(edges, counts / max(len(values), 1) / np.diff(edges), colour, label)


def box_plots(groups: Sequence[Array]) -> list[Mark]:
    """Tukey's boxes, and at most the 40 farthest points outside each."""
    summaries, far, places = [], [], []
    for place, values in enumerate(groups):
        first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
        inside = np.abs(values - (first + third) / 2) <= 2 * (third - first)
        summaries.append([values[inside].min(), first, median, third, values[inside].max()])
        outside = values[~inside]
        far.append(outside[np.argsort(-np.abs(outside - median))[:40]])
        places.append(np.full(len(far[-1]), place))
    return [Boxes(np.array(summaries)), Points(np.concatenate(far), np.concatenate(places))]
