"""What can go wrong, and the words for saying so."""

import contextlib
import difflib
import inspect
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence

# Control characters, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out the characters that a terminal or a page would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


class SlopewiseError(ValueError):
    """Something in the data, formula or options that the user can mend."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class TooLarge(SlopewiseError):
    """A job that would not fit in memory."""


class Unreadable(SlopewiseError):
    """Data that broke or changed while in use. No analysis may carry on without them."""


@contextlib.contextmanager
def attempt() -> Iterator[None]:
    """Pass over an optional step that the rows do not allow, such as a refit to too few."""
    try:
        yield
    except Unreadable:
        raise
    except SlopewiseError:
        pass


class SlopewiseWarning(UserWarning):
    """A notice that changes what the numbers mean."""


class Caution(str):
    """A notice that is also issued as a warning."""


def warn_about(notices: Iterable[str]) -> None:
    """Issue each `Caution` as a warning that points at the user's own line."""
    for notice in notices:
        if isinstance(notice, Caution):
            frame, level = inspect.currentframe(), 1
            while frame and frame.f_globals.get("__name__", "").startswith("slopewise"):
                frame, level = frame.f_back, level + 1
            warnings.warn(printable(notice), SlopewiseWarning, stacklevel=level)


def quoted(value: object) -> str:
    text = str(value)
    return f"'{text}'" if len(text) <= 80 else f"'{text[:77]}...'"


def first_line(error: BaseException) -> str:
    """What a library says went wrong."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.strip().partition("\n")[0].rstrip(".")


def listing(items: Iterable[object], *, most: int = 6, last: str = "and") -> str:
    """Join items as in a sentence: 'a, b and c', or 'a, b and 7 more'."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {last} {words[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rows_named(labels: Sequence[object]) -> str:
    return f"row{'' if len(labels) == 1 else 's'} {listing(labels)}"


def suggestion(word: str, known: Collection[str], plural: str) -> str:
    """The nearest known name as a question, or else the names to choose from."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {quoted(by_folded[close[0]])}?"
    if not known:
        return f"There are no {plural}."
    return f"The {plural} are {listing(map(quoted, known), most=12)}."


def choose(option: str, value: object, choices: Collection[str]) -> str:
    """Return the choice that `value` spells, in any letter case."""
    for choice in choices:
        if str(value).casefold() == choice.casefold():
            return choice
    allowed = listing(map(quoted, choices), most=20, last="or")
    raise SlopewiseError(f"{option} cannot be {quoted(value)}. Use {allowed}.")


def whole_number(option: str, value: object, low: int, high: int) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise SlopewiseError(f"{option} must be a whole number, not {quoted(value)}.")
    number: int = value.__index__()
    if not low <= number <= high:
        raise SlopewiseError(f"{option} must be from {low:,} to {high:,}, not {number:,}.")
    return number


def proportion(option: str, value: object, example: float) -> float:
    if not hasattr(value, "__float__") or not 0 < value.__float__() < 1:
        raise SlopewiseError(
            f"{option} must be between 0 and 1, such as {example}, not {quoted(value)}."
        )
    return value.__float__()
