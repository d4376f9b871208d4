"""Naming the file at fault behind a LazyFrame or a Dask frame."""

import re
from collections.abc import Sequence
from pathlib import Path

from slopewise.errors import Unreadable, first_line, listing, quoted
from slopewise.numerics.parallel import map_ordered, spans
from slopewise.sources.folders import PARQUET_SUFFIXES
from slopewise.sources.parquet import ParquetFile
from slopewise.sources.pieces import Stamps, piece_rows


class Suspects:
    """Files that a lazy table reads. The library hides them, but a message should name one."""

    def __init__(self, certain: Sequence[Path], possible: Sequence[Path] = ()) -> None:
        files = [file.absolute() for file in dict.fromkeys([*certain, *possible])]
        self._parquet = [file for file in files if file.suffix.lower() in PARQUET_SUFFIXES]
        self._stamps, self._certain = Stamps(files), Stamps(map(Path.absolute, certain))

    def require_unchanged(self) -> None:
        self._certain.require_unchanged()

    def name_any_changed(self) -> None:
        self._stamps.require_unchanged()

    def name_any_broken(self, error: BaseException) -> None:
        self.name_any_changed()
        files, said = list(map_ordered(ParquetFile.of, self._parquet)), first_line(error)
        for name in dict.fromkeys(name for file in files for name in file.schema):
            kinds: dict[str, Path] = {}
            for file in files:
                kinds.setdefault(str(file.schema.get(name, "absent")), file.path)
            if len(kinds) > 1 and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", said):
                where = listing(f"{kind} in '{path}'" for kind, path in kinds.items())
                raise Unreadable(
                    f"Column {quoted(name)} is {where}. Make the files agree, or pass their path, "
                    "which widens types that are alike."
                )
        # Only reading the rows finds a damaged page, so that needs some sign of one.
        if isinstance(error, OSError) or "parquet" in said.lower():
            for file in files:
                for rows in spans(file.size, piece_rows(len(file.schema))):
                    file.piece(dict(file.schema), rows.start, rows.stop)
