"""The parts of a document. They hold plain text and unformatted values, never markup."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from slopewise.document.charts import Chart
from slopewise.document.formats import FORMATS, Style
from slopewise.numerics import Array

Tone = Literal["good", "neutral", "minor", "serious"]


@dataclass(frozen=True)
class Paragraph:
    text: str
    role: Literal["body", "lead", "note"] = "body"


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Column:
    heading: str
    values: Sequence[Any] | Array
    style: Style = "number"
    spare: bool = False  # left out if that makes the table fit a terminal

    @property
    def is_text(self) -> bool:
        return self.style == "text"

    def cells(self) -> list[str]:
        return [FORMATS[self.style](value) for value in self.values]


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    caption: str = ""

    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells() for column in self.columns)))


@dataclass(frozen=True)
class Callout:
    tone: Tone
    title: str
    blocks: Sequence["Block"] = ()


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    folded: bool = False  # detail that a page shows on request


Block = Paragraph | Code | Bullets | Table | Callout | Section | Chart


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    subtitle: str = ""


def charts_in(blocks: Sequence[Block]) -> Iterator[Chart]:
    for block in blocks:
        if isinstance(block, Chart):
            yield block
        elif isinstance(block, Section | Callout):
            yield from charts_in(block.blocks)
