"""Writing outputs whole or not at all, and never over an input."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from slopewise.document import latex, markdown
from slopewise.document.blocks import Document, charts_in
from slopewise.errors import SlopewiseError, first_line, quoted

_FIGURE_FORMATS = {".html": "", ".htm": "", ".md": "png", ".tex": "pdf"}


def check_target(path: str | os.PathLike[str], inputs: Iterable[Path | None]) -> Path:
    target = Path(path).expanduser()
    if target.is_dir():
        raise SlopewiseError(f"{quoted(path)} is a folder. Name a file to write.")
    if not target.parent.is_dir():
        raise SlopewiseError(f"The folder {quoted(target.parent)} does not exist. Create it first.")
    for given in (p for p in inputs if p and p.exists()):
        if target.exists() and target.samefile(given):
            raise SlopewiseError(
                f"{quoted(path)} is an input file. Write the output somewhere else."
            )
        if target.suffix.lower() == ".parquet" and given.resolve() in target.resolve().parents:
            raise SlopewiseError(
                f"{quoted(path)} would become part of the data in its folder. Write it somewhere "
                "else."
            )
    return target


def check_report_target(path: str | os.PathLike[str], inputs: Iterable[Path | None]) -> Path:
    target = check_target(path, inputs)
    if target.suffix.lower() not in _FIGURE_FORMATS:
        raise SlopewiseError(
            f"Cannot tell the format of {quoted(path)}. End the name in .html, .md or .tex."
        )
    return target


@contextlib.contextmanager
def drafted(target: Path) -> Iterator[Path]:
    """A file to write, which takes the target's place only once it is whole."""
    draft = target.resolve().with_name(f".slopewise-{secrets.token_hex(6)}.tmp")
    try:
        if target.exists() and not target.is_file():  # a pipe or a device
            yield target
            return
        draft.parent.mkdir(exist_ok=True)
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target.resolve())
    except OSError as error:
        raise SlopewiseError(f"Cannot write {quoted(target)}: {first_line(error)}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def write_atomically(target: Path, content: bytes) -> None:
    with drafted(target) as draft:
        draft.write_bytes(content)


def save(document: Document, target: Path) -> None:
    """Write a page, or a Markdown or LaTeX file with its figures in a folder beside it."""
    from slopewise.document import drawing, html  # both are slow to import

    kind = _FIGURE_FORMATS[target.suffix.lower()]
    if not kind:
        write_atomically(target, html.render(document, page=True).encode())
        return
    folder = re.sub(r"[^\w-]", "-", target.stem) + "-figures"
    charts = enumerate(charts_in(document.blocks), 1)
    figures = {chart: f"{folder}/figure-{number}.{kind}" for number, chart in charts}
    images = {name: drawing.image(drawing.draw(chart), kind) for chart, name in figures.items()}
    text = (markdown if kind == "png" else latex).render(document, figures)
    for name, content in images.items():
        write_atomically(target.parent / name, content)
    write_atomically(target, text.encode())
