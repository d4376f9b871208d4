"""Text as the levels of a factor."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import polars as pl

from slopewise.errors import Caution, SlopewiseError, listing, quoted
from slopewise.numerics import Array
from slopewise.sources.columns import Labels, Place

_MISSING_WORDS = {"na", "n/a", "#n/a", "n.a.", "nan", "null", "<na>", "."}
_DOUBTFUL_WORDS = {"?", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\xad"))


def spelling_key(text: str) -> str:
    """What is left of a label when letter case, padding and a closing full stop are ignored."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
    return " ".join(text.casefold().split()).removesuffix(".")


def value_key(text: str) -> str:
    """The same for every way to type one value: 1, 1.0 and True, or a date and its midnight."""
    key = spelling_key(text)
    if re.fullmatch(r"-?\d+\.\d*0", key):
        return key.rstrip("0").removesuffix(".")
    if re.match(r"\d{4}-\d\d-\d\d[ t]", key):
        return key.replace(" ", "t").removesuffix("t00:00:00")
    return {"false": "0", "true": "1"}.get(key, key)


def _positions(cells: pl.Series, distinct: pl.Series) -> pl.Series:
    return cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64)


def factorise(cells: pl.Series) -> tuple[Array, list[str]]:
    if len(cells) <= 5_000:  # each step in Polars has a fixed cost
        texts = cells.to_list()
        levels = sorted(set(texts) - {None})
        places = {level: place for place, level in enumerate(levels)} | {None: -1}
        return np.fromiter(map(places.__getitem__, texts), np.int64, len(texts)), levels
    if len(cells) > 30_000:  # a sample has often seen every spelling, which saves a pass
        distinct = cells.gather_every(len(cells) // 10_000).drop_nulls().unique().sort()
        codes = cells.cast(pl.Enum(distinct), strict=False).to_physical()
        if codes.null_count() == cells.null_count():
            return codes.cast(pl.Int64).fill_null(-1).to_numpy(), distinct.to_list()
    distinct = cells.drop_nulls().unique().sort()
    return _positions(cells, distinct).fill_null(-1).to_numpy(), distinct.to_list()


def per_spelling(cells: pl.Series, read: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    """`read(cells)`, computed once for each distinct cell where that saves time."""
    if len(cells) < 1000 or 2 * len(distinct := cells.drop_nulls().unique()) > len(cells):
        return read(cells)
    return read(distinct).select(pl.all().gather(_positions(cells, distinct)))


def _missing_words(levels: list[str], place: Place, from_file: bool) -> tuple[set[str], list[str]]:
    """The levels that mean 'missing'. Among two-letter codes such as EU and AS, NA is a place."""
    words = _MISSING_WORDS | _DOUBTFUL_WORDS
    suspects = {level for level in levels if level.strip().casefold() in words}
    missing = {level for level in suspects if level.strip().casefold() in _MISSING_WORDS}
    spelt = {level.strip() for level in missing}
    codes = spelt == {"NA"} and all(s.isupper() and 1 < len(s.strip()) <= 5 for s in levels)
    codes = codes and not {"YES", "TRUE", "FALSE"} & {level.strip() for level in levels}
    if not from_file or codes or spelt == {"Na"}:
        missing = set()
    notices: list[str] = []
    if missing:
        notices.append(f"{place.name}: {listing(map(quoted, sorted(spelt)))} was read as missing.")
    if kept := listing(map(quoted, sorted(suspects - missing))):
        notices.append(
            Caution(f"{place.name}: {kept} was kept as a level. If it is missing, empty it.")
        )
    return missing, notices


def _merge(
    codes: Array, levels: list[str], groups: list[list[int]], place: Place
) -> tuple[list[str], list[str]]:
    """Name each group of spellings after its commonest."""
    tidy = [unicodedata.normalize("NFC", level.strip()) for level in levels]
    if all(len(group) == 1 for group in groups):
        return [tidy[group[0]] for group in groups], []
    counts: Counter[str] = Counter()
    for name, count in zip(tidy, np.bincount(codes[codes >= 0]).tolist()):
        counts[name] += count
    names = [max((tidy[k] for k in group), key=counts.__getitem__) for group in groups]
    merged = [
        "/".join(quoted(levels[k]) for k in group)
        for group in groups
        if len({tidy[k] for k in group}) > 1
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


def _plain_identifiers(codes: Array, levels: list[str]) -> Labels | None:
    """A short cut for very many levels, when none of them needs merging or trimming."""
    spellings = pl.Series(levels, dtype=pl.String)
    keys = spellings.str.to_lowercase()
    plain = spellings.str.contains(
        r"^(?:[!-~]+ )*[!-~]*[!-\-/-~]$"
    ).all()  # ASCII, with no closing stop
    special = keys.is_in([*_MISSING_WORDS, *_DOUBTFUL_WORDS]).any()
    if special or not plain or keys.n_unique() < len(keys):
        return None
    order = keys.arg_sort().to_numpy()
    return Labels(np.append(np.argsort(order), -1)[codes], spellings.gather(order).to_list())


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
    if len(levels) > 1000 and not declared and (identifiers := _plain_identifiers(codes, levels)):
        return identifiers
    missing, notices = (set(), []) if declared else _missing_words(levels, place, from_file)
    spellings: dict[str, list[int]] = defaultdict(list)
    for position, level in enumerate(levels):
        if level.strip() and level not in missing:
            spellings[level if verbatim else spelling_key(level)].append(position)
    keys = list(spellings) if declared else sorted(spellings, key=str.casefold)
    groups = [spellings[key] for key in keys]
    if 0 < len(keys) <= 2 and set(keys) <= {"false", "true"}:
        names = [key.title() for key in keys]
    else:
        names, merges = _merge(codes, levels, groups, place)
        notices += merges
    recode = np.full(len(levels) + 1, -1)
    recode[[k for group in groups for k in group]] = np.repeat(
        np.arange(len(groups)), [len(group) for group in groups]
    )
    return Labels(recode[codes], names, tuple(notices))
