"""A document as LaTeX. A fragment needs the packages booktabs and longtable."""

import re
from collections.abc import Mapping, Sequence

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

_REPLACEMENTS = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\textquotedbl{}",
    }
)
_BEYOND_LATIN = re.compile(r"[^\x00-\xff]")
# pdfLaTeX has no glyphs for most scripts, so there a character shows as its code point.
_PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage{iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \usepackage{lmodern}
\else
  \usepackage{fontspec}
\fi
\usepackage[margin=2.2cm]{geometry}
\usepackage{booktabs,longtable,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6em}
\setcounter{secnumdepth}{0}
\sloppy"""
_GLYPH = (
    r"\providecommand{\swglyph}[2]{\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else{[U+#2]}\fi\fi}"
)
_TABLE_LETTERS = 100  # what a line of small type holds


def escape(text: str) -> str:
    text = printable(text).translate(_REPLACEMENTS).replace("--", "-{}-")
    return _BEYOND_LATIN.sub(lambda match: rf"\swglyph{{{match[0]}}}{{{ord(match[0]):04X}}}", text)


def render(document: Document, figures: Mapping[Chart, str] | None = None) -> str:
    """A fragment, or with `figures` (the file that holds each chart) a whole article."""
    size = r"\bfseries" if figures is None else r"\LARGE\bfseries"
    parts = [rf"{{{size} {escape(document.title)}\par}}", escape(document.subtitle)]
    body = "\n\n".join(filter(None, [*parts, _blocks(document.blocks, figures or {}, 0)]))
    if r"\swglyph" in body:
        body = f"{_GLYPH}\n{body}"
    if figures is None:
        return body + "\n"
    return f"{_PREAMBLE}\n\\begin{{document}}\n{body}\n\\end{{document}}\n"


def _blocks(blocks: Sequence[Block], figures: Mapping[Chart, str], depth: int) -> str:
    return "\n\n".join(filter(None, (_block(block, figures, depth) for block in blocks)))


def _environment(name: str, body: str, options: str = "") -> str:
    return f"\\begin{{{name}}}{options}\n{body}\n\\end{{{name}}}"


def _block(block: Block, figures: Mapping[Chart, str], depth: int) -> str:
    match block:
        case Paragraph():
            return escape(block.text)
        case Code():
            return _environment("quote", rf"\raggedright\small\ttfamily {escape(block.text)}")
        case Bullets() if block.items:
            return _environment("itemize", "\n".join(rf"\item {escape(i)}" for i in block.items))
        case Table():
            return f"{escape(block.caption)}\n{_table(block)}".strip()
        case Callout():
            return f"\\textbf{{{escape(block.title)}}}\n\n{_blocks(block.blocks, figures, depth)}"
        case Section():
            body = _blocks(block.blocks, figures, depth + 1)
            return f"\\{'sub' * min(depth, 2)}section*{{{escape(block.title)}}}\n{body}"
        case Chart() if block in figures:
            width = 0.7 if len(block.panels) == 1 else 1
            size = rf"width={width}\linewidth,height=0.8\textheight,keepaspectratio"
            picture = rf"\includegraphics[{size}]{{{figures[block]}}}"
            return _environment("center", f"{picture}\n\n{{\\small {escape(block.caption)}}}")
    return ""


def _table(table: Table) -> str:
    widths = [max(map(len, [column.heading, *column.cells()])) + 2 for column in table.columns]
    texts = [width for width, column in zip(widths, table.columns) if column.is_text]
    room = max(_TABLE_LETTERS - sum(widths) + sum(texts), 16 * len(texts))
    layout = ""
    for width, column in zip(widths, table.columns):
        if column.is_text and sum(texts) > room:
            layout += rf"p{{{0.9 * width / sum(texts) * room / _TABLE_LETTERS:.2f}\linewidth}}"
        else:
            layout += "l" if column.is_text else "r"

    def line(cells: Sequence[str]) -> str:
        return " & ".join(re.sub(r"(?<![\w}])-(?=\d)", "$-$", escape(c)) for c in cells) + r" \\"

    heading = line([column.heading for column in table.columns])
    rows = [
        r"\toprule",
        heading,
        r"\midrule",
        r"\endhead",
        *map(line, table.rows()),
        r"\bottomrule",
    ]
    return "{\\small\n" + _environment("longtable", "\n".join(rows), f"{{{layout}}}") + "}"
