"""What every result can do: be a table, print itself, and draw itself."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from slopewise.document import latex, markdown, terminal
from slopewise.document.blocks import Document
from slopewise.document.charts import Chart
from slopewise.errors import SlopewiseError
from slopewise.sources.frames import Library, Records, to_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Printable(ABC):
    """Anything that describes itself as a `Document`."""

    @abstractmethod
    def describe(self) -> Document: ...

    def __repr__(self) -> str:
        return terminal.render(self.describe())

    def to_markdown(self) -> str:
        """The printed summary as GitHub-flavoured Markdown."""
        return markdown.render(self.describe())

    def to_latex(self) -> str:
        """The printed summary as a LaTeX fragment; it needs booktabs and longtable."""
        return latex.render(self.describe())

    def to_html(self) -> str:
        """The printed summary as an HTML fragment whose styles touch nothing else."""
        from slopewise.document import html  # Jinja is slow to import

        return html.render(self.describe())

    def _repr_html_(self) -> str:
        return self.to_html()


class Result(Printable):
    """The outcome of an analysis. `result["column"]` is short for `result.tidy()["column"]`."""

    if TYPE_CHECKING:  # a field or a property

        @property
        def library(self) -> Library: ...

    notices: tuple[str, ...] = ()

    @abstractmethod
    def records(self) -> Records:
        """The columns of `tidy()`, as plain arrays."""

    def chart(self) -> Chart:
        raise SlopewiseError("This result has no plot. Print it, or call tidy() for its table.")

    def tidy(self) -> Any:
        """The result as a table, in the library that the data came in."""
        return to_frame(self.records(), self.library)

    def __getitem__(self, column: str) -> Any:
        return self.tidy()[column]

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw the result as a new figure, or on `ax` (one Axes for each panel)."""
        return draw(self.chart(), ax)


def draw(chart: Chart, ax: Any) -> "Figure":
    from slopewise.document import drawing  # Matplotlib takes a second to import

    if not chart.panels:
        raise SlopewiseError("There is nothing to draw for this model. Add a predictor.")
    return drawing.draw(chart, ax)
