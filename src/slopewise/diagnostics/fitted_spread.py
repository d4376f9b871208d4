"""The fitted variance function, as users see it."""

from dataclasses import dataclass

import numpy as np

from slopewise.design.blocks import Role
from slopewise.document.blocks import Column, Document, Paragraph, Table
from slopewise.document.charts import Band, Chart, Mark, Panel, Points
from slopewise.errors import SlopewiseError
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.fitting.spread import VarianceFunction, variance_function
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio
from slopewise.numerics.smoothing import smooth
from slopewise.plots.shown import sample_words
from slopewise.result import Result
from slopewise.sources.frames import Library, Records


@dataclass(frozen=True, repr=False)
class FittedSpread(Result):
    """The fitted standard deviation sigma(x) of each row's error."""

    spread: VarianceFunction
    library: Library

    @classmethod
    def of(cls, fit: Fit) -> "FittedSpread":
        if not fit.traits.has_errors:
            raise SlopewiseError(
                "A yes/no outcome's variance is set by its probability, so there is none to fit. "
                "Use predict()."
            )
        if fit.exact:
            raise SlopewiseError("The fit is perfect, so there is no spread. Check the formula.")
        return cls(variance_function(fit), fit.design.table.library)

    @property
    def fit(self) -> Fit:
        return self.spread.fit

    def _lines(self, rows: Rows) -> list[Array]:
        """The fitted values, the residuals and their fitted standard deviations."""
        sd = self.spread.sd(rows.block)
        return [rows.linear, rows.unweighted, sd if rows.root is None else sd / rows.root]

    def records(self) -> Records:
        fitted, _, sd = self.fit.gather(3, self._lines)
        return {
            "row": self.fit.design.table.row_labels(self.fit.design.whole(Role.POSITION)),
            "fitted": fitted,
            "sigma": sd,
            "weight": ratio(np.mean(sd**2), sd**2),
        }

    def weights_by_position(self) -> Array:
        found, weights = self.records()["weight"], np.ones(self.fit.design.table.size)
        weights[self.fit.design.whole(Role.POSITION)] = found
        return weights

    def describe(self) -> Document:
        fitted, residual, sd = self._lines(self.fit.sample(50_000))
        fifths = [part for part in np.array_split(np.argsort(fitted), 5) if len(part)]
        columns = [
            Column(
                "fitted values",
                [(fitted[p].min(), fitted[p].max()) for p in fifths],
                "interval",
            ),
            Column("fitted sigma", [np.sqrt(np.mean(sd[p] ** 2)) for p in fifths]),
            Column("residual SD", [np.sqrt(np.mean(residual[p] ** 2)) for p in fifths]),
        ]
        note = Paragraph(
            "m.reweighted() refits with weights of 1 / sigma^2." + sample_words(self.fit, 50_000),
            "note",
        )
        return Document(f"Fitted spread of {self.fit.design.response.name}", [Table(columns), note])

    def chart(self) -> Chart:
        fitted, residual, sd = self._lines(self.fit.sample(4_000))
        grid, band = smooth(fitted, sd)
        marks: list[Mark] = [
            Band(grid, -2 * band, 2 * band, label="two fitted SDs"),
            Points(fitted, residual),
        ]
        return Chart(
            [Panel(marks, "fitted value", "residual")],
            "Residuals with the fitted spread as a band." + sample_words(self.fit, 4_000),
        )
