"""Text as the levels of a factor."""

import unicodedata
from collections import defaultdict

import numpy as np
import polars as pl

from slopewise.errors import Caution, SlopewiseError, listing, quoted
from slopewise.numerics import Array
from slopewise.sources.columns import Labels, Place

_MISSING_WORDS = {"na", "n/a", "#n/a", "n.a.", "nan", "null", "<na>"}


def spelling_key(text: str) -> str:
    """What is left of a label when letter case, padding and a closing full stop are ignored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def factorise(cells: pl.Series) -> tuple[Array, list[str]]:
    distinct = cells.drop_nulls().unique().sort()
    codes = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1)
    return codes.to_numpy(), distinct.to_list()


def _missing_words(levels: list[str], place: Place, from_file: bool) -> tuple[set[str], list[str]]:
    """The levels that mean 'missing'. Among two-letter codes such as EU and AS, NA is a place."""
    suspects = {level for level in levels if level.casefold() in _MISSING_WORDS}
    if not suspects:
        return set(), []
    named = listing(map(quoted, sorted(suspects)))
    codes = suspects == {"NA"} and all(level.isupper() and len(level) > 1 for level in levels)
    codes = codes and max(map(len, levels)) <= 5 and not {"YES", "TRUE"} & set(levels)
    if from_file and not codes and suspects != {"Na"}:
        return suspects, [f"{place.name}: {named} was read as missing."]
    return set(), [
        Caution(f"{place.name}: {named} was kept as a level. If it is missing, empty it.")
    ]


def _merge(
    codes: Array, levels: list[str], groups: list[list[int]], place: Place
) -> tuple[list[str], list[str]]:
    """Name each group of spellings after its commonest."""
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    names = [levels[max(group, key=counts.__getitem__)].strip() for group in groups]
    merged = [
        "/".join(quoted(levels[k]) for k in group)
        for group in groups
        if len({levels[k].strip() for k in group}) > 1
    ]
    if not merged:
        return names, []
    keep = f'write C({place.column}, case="keep")'
    if len(groups) == 1:
        raise SlopewiseError(
            f"{place.name} has levels that differ only in letter case ({merged[0]}). If they are "
            f"different groups, {keep}."
        )
    notice = f"{place.name}: these spellings were read as one level: {listing(merged, most=4)}."
    return names, [Caution(f"{notice} To keep them apart, {keep}.")]


def read_labels(
    codes: Array,
    levels: list[str],
    place: Place,
    *,
    declared: bool,
    from_file: bool,
    verbatim: bool,
) -> Labels:
    """Merge spellings of one level. Declared levels keep their order; others are sorted."""
    missing, notices = (set(), []) if declared else _missing_words(levels, place, from_file)
    spellings: dict[str, list[int]] = defaultdict(list)
    for position, level in enumerate(levels):
        if level.strip() and level not in missing:
            spellings[level if verbatim else spelling_key(level)].append(position)
    keys = list(spellings) if declared else sorted(spellings, key=str.casefold)
    groups = [spellings[key] for key in keys]
    if keys and set(keys) <= {"false", "true"}:
        names = [key.title() for key in keys]
    else:
        names, merges = _merge(codes, levels, groups, place)
        notices += merges
    recode = np.full(len(levels) + 1, -1)
    recode[[k for group in groups for k in group]] = np.repeat(
        np.arange(len(groups)), [len(group) for group in groups]
    )
    return Labels(recode[codes], names, tuple(notices))
