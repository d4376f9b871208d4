"""A document as a self-contained page, or as a fragment for a notebook."""

import base64
import functools

import jinja2
from markupsafe import Markup

from slopewise.document.blocks import Document
from slopewise.document.charts import Chart
from slopewise.errors import printable


def _images(chart: Chart) -> list[tuple[str, str]]:
    """The address and the alternative text of each panel."""
    from slopewise.document import drawing  # Matplotlib takes a second to import

    return [
        (
            "data:image/svg+xml;base64,"
            + base64.b64encode(drawing.image(drawing.panel_figure(chart, panel), "svg")).decode(),
            f"{panel.title or panel.y_label or panel.x_label}. {chart.caption}",
        )
        for panel in chart.panels
    ]


def _finalize(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slopewise.document", "templates"),
        autoescape=True,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(images=_images, kind=lambda block: type(block).__name__, zip=zip)
    return environment.get_template("document.html")


def render(document: Document, *, page: bool = False) -> str:
    return _template().render(document=document, page=page)
