"""A document as plain text that fits the terminal."""

import re
import shutil
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells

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
from slopewise.errors import printable

_GAP = "  "
_MARKERS = {"good": "[ok]", "neutral": "[--]", "minor": "[! ]", "serious": "[!!]"}


def render(document: Document, width: int | None = None) -> str:
    width = width or min(max(shutil.get_terminal_size().columns, 40), 100)
    heading = [line for text in (document.title, document.subtitle) for line in _wrap(text, width)]
    return "\n".join([*heading, "", *_blocks(document.blocks, width)]).strip("\n")


def _wrap(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    room = max(width - max(len(first), len(rest)), 8)
    wrapped = textwrap.wrap(printable(text), room, break_on_hyphens=False)
    lines = [piece for line in wrapped for piece in chop_cells(line, room)]
    return [(rest if k else first) + line for k, line in enumerate(lines)]


def _code(text: str, width: int) -> list[str]:
    """Break a long sum before a sign, so that each coefficient stays beside its term."""
    lines: list[str] = []
    for piece in re.split(r" (?=[-+] )", printable(text)):
        if lines and cell_len(f"{lines[-1]} {piece}") <= width:
            lines[-1] += f" {piece}"
        else:
            lines += _wrap(piece, width, "    " if lines else "  ", "    ")
    return lines


def _blocks(blocks: Sequence[Block], width: int, *, spaced: bool = True) -> list[str]:
    lines: list[str] = []
    for block in blocks:
        if part := _block(block, width):
            lines += [""] * bool(lines and spaced) + part
    return lines


def _block(block: Block, width: int) -> list[str]:
    match block:
        case Paragraph():
            return _wrap(block.text, width)
        case Code():
            return _code(block.text, width)
        case Bullets():
            return [line for item in block.items for line in _wrap(item, width, "- ", "  ")]
        case Table():
            return _wrap(block.caption, width) + _table(block, width)
        case Callout():
            body = _blocks(block.blocks, width - 5, spaced=False)
            title = _wrap(block.title, width, f"{_MARKERS[block.tone]} ", " " * 5)
            return title + [" " * 5 + line for line in body]
        case Section():
            title = _wrap(block.title, width)
            return [*title, "=" * cell_len(title[0]), *_blocks(block.blocks, width)]
    return []


def _table(table: Table, width: int) -> list[str]:
    """Wrap long text and headings first; if that is not enough, continue the columns below."""
    headings = [printable(column.heading) for column in table.columns]
    cells = [[printable(cell) for cell in column.cells()] for column in table.columns]
    needed = [max(map(cell_len, column), default=0) for column in cells]
    widths = [max(size, cell_len(heading)) for size, heading in zip(needed, headings)]

    def excess(columns: Sequence[int]) -> int:
        return sum(widths[k] + len(_GAP) for k in columns) - len(_GAP) - width

    everything = range(len(widths))
    for k in reversed(everything):
        if excess(everything) > 0:
            widths[k] = max([needed[k], *(min(cell_len(word), 16) for word in headings[k].split())])
    if excess(everything) > 0 and any(column.spare for column in table.columns):
        return _table(Table([column for column in table.columns if not column.spare]), width)
    for k, column in enumerate(table.columns):
        if column.is_text and excess(everything) > 0:
            wrapped = widths[k] - excess(everything)
            widths[k] = wrapped if wrapped >= 28 else min(widths[k], width // 2)
    groups = [[0]]
    for k in everything[1:]:
        if excess([*groups[-1], k]) > 0 and len(groups[-1]) > 1:
            groups.append([0])
        groups[-1].append(k)

    def row(texts: Sequence[str], group: list[int], *, heading: bool = False) -> list[str]:
        pieces = [
            [texts[k]] if cell_len(texts[k]) <= widths[k] else _wrap(texts[k], widths[k])
            for k in group
        ]
        height = max(map(len, pieces))
        padded = []
        for k, lines in zip(group, pieces):
            blank = [""] * (height - len(lines))
            left = table.columns[k].is_text
            padded.append(
                [
                    _pad(line, widths[k], left)
                    for line in (blank + lines if heading else lines + blank)
                ]
            )
        return [_GAP.join(line).rstrip() for line in zip(*padded)]

    lines: list[str] = []
    for group in groups:
        lines += [""] * bool(lines) + row(headings, group, heading=True)
        lines.append(_GAP.join("-" * widths[k] for k in group))
        for texts in zip(*cells):
            lines += row(texts, group)
    return lines


def _pad(text: str, width: int, left: bool) -> str:
    space = " " * (width - cell_len(text))
    return text + space if left else space + text
