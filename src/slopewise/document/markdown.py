"""A document as GitHub-flavoured Markdown."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from slopewise.document.blocks import (
    Block,
    Bullets,
    Callout,
    Code,
    Document,
    Paragraph,
    Section,
    Table,
)
from slopewise.document.charts import Chart
from slopewise.errors import printable

_ACTIVE = re.compile(
    r"[\\`*\[\]|~$#{}@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?![\d.])"
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(text: str) -> str:
    text = _ACTIVE.sub(r"\\\g<0>", printable(text).strip()).translate(_ENTITIES)
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)


def render(document: Document, figures: Mapping[Chart, str] | None = None) -> str:
    """`figures` gives the file that holds each chart; other charts are left out."""
    heading = [f"{'#' if figures is not None else '###'} {escape(document.title)}"]
    if document.subtitle:
        heading.append(escape(document.subtitle))
    depth = 4 if figures is None else 2
    return "\n\n".join([*heading, _blocks(document.blocks, figures or {}, depth)]) + "\n"


def _blocks(blocks: Sequence[Block], figures: Mapping[Chart, str], depth: int) -> str:
    return "\n\n".join(filter(None, (_block(block, figures, depth) for block in blocks)))


def _block(block: Block, figures: Mapping[Chart, str], depth: int) -> str:
    match block:
        case Paragraph():
            return escape(block.text)
        case Code():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            return f"{fence}\n{printable(block.text)}\n{fence}"
        case Bullets():
            return "\n".join(f"- {escape(item)}" for item in block.items)
        case Table():
            rules = [":--" if column.is_text else "--:" for column in block.columns]
            headings = [escape(column.heading) for column in block.columns]
            rows = [headings, rules, *([escape(cell) for cell in row] for row in block.rows())]
            grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            return f"{escape(block.caption)}\n\n{grid}" if block.caption else grid
        case Callout():
            body = f"**{escape(block.title)}**\n\n{_blocks(block.blocks, figures, depth)}"
            return "\n".join(f"> {line}".rstrip() for line in body.strip().split("\n"))
        case Section():
            body = _blocks(block.blocks, figures, depth + 1)
            return f"{'#' * depth} {escape(block.title)}\n\n{body}"
        case Chart() if block in figures:
            caption = escape(block.caption)
            return f"![{caption}]({quote(figures[block])})\n\n*{caption}*"
    return ""
