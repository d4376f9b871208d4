"""What a check found, and what the user said about the study."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np

from slopewise.document import formats
from slopewise.document.blocks import Block, Callout, Code, Paragraph, Tone
from slopewise.errors import SlopewiseError, quoted, suggestion

Verdict = Literal["no_concern", "minor", "serious", "not_assessed"]
_WORDS: dict[Verdict, tuple[str, Tone]] = {
    "serious": ("serious", "serious"),
    "minor": ("minor", "minor"),
    "not_assessed": ("not assessed", "neutral"),
    "no_concern": ("no concern found", "good"),
}


def _all_text(values: object) -> bool:
    return isinstance(values, Collection) and all(isinstance(value, str) for value in values)


# A word such as "no" is true to Python, and would turn a report's claim round.
_KINDS: list[tuple[tuple[str, ...], str, Callable[[Any], bool]]] = [
    (("random_sample", "census"), "True or False", lambda v: np.isscalar(v) and v in (0, 1)),
    (("population", "time", "label"), "text", lambda v: isinstance(v, str)),
    (("randomized",), "a predictor's name, or a list of them", _all_text),
    (
        ("labels", "units"),
        "a dict from columns to text",
        lambda v: isinstance(v, Mapping) and _all_text([*v, *v.values()]),
    ),
]


@dataclass(frozen=True)
class Study:
    """What the data cannot show. Everything is optional."""

    random_sample: bool | None = None
    population: str | None = None
    population_size: int | None = None
    census: bool = False
    randomized: str | Sequence[str] = ()  # predictors that were assigned at random
    time: str | None = None  # a column to check for order, if the model has none
    label: str | None = None  # a column that names the rows
    labels: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, stated: Mapping[str, Any]) -> "Study":
        known = [option.name for option in fields(cls)]
        for name in stated.keys() - set(known):
            raise SlopewiseError(
                f"There is no option {quoted(name)}. {suggestion(name, known, 'options')}"
            )
        given = {name: value for name, value in stated.items() if value is not None}
        for names, kind, fits in _KINDS:
            for name in names:
                if name in given and not fits(given[name]):
                    raise SlopewiseError(f"{name} must be {kind}, not {quoted(given[name])}.")
        return cls(**given)

    @property
    def assigned(self) -> list[str]:
        return [self.randomized] if isinstance(self.randomized, str) else list(self.randomized)


@dataclass(frozen=True)
class Measure:
    """One piece of evidence: a usual test, or the size of a departure."""

    name: str
    value: float
    p_value: float = np.nan
    term: str | None = None

    def __str__(self) -> str:
        if np.isnan(self.p_value):
            return f"{self.name} {formats.number(self.value)}"
        return f"{self.name} {formats.p_equals(self.p_value)}"


@dataclass(frozen=True)
class Finding:
    condition: str
    verdict: Verdict
    size: str
    consequence: str = ""
    remedy: str = ""
    code: str = ""  # a formula, or a call on the model `m`
    measures: Sequence[Measure] = ()
    allowed_for: bool = False  # the model's own intervals already cope with it

    @property
    def name(self) -> str:
        return self.condition.replace("_", " ")

    @property
    def urgency(self) -> tuple[int, bool]:
        return list(_WORDS).index(self.verdict), self.allowed_for

    @property
    def tests(self) -> str:
        return "; ".join(str(measure) for measure in self.measures if measure.term is None)

    def callout(self) -> Callout:
        words, tone = _WORDS[self.verdict]
        blocks: list[Block] = [
            Paragraph(" ".join(filter(None, [self.size, self.consequence, self.remedy])))
        ]
        if self.code:
            blocks.append(Code(self.code))
        if self.tests:
            blocks.append(Paragraph(f"Evidence: {self.tests}.", "note"))
        title = (
            f"{self.name.capitalize()}: {words}"
            + ", and the intervals allow for it" * self.allowed_for
        )
        return Callout("minor" if self.allowed_for else tone, title, blocks)


def graded(serious: object, minor: object) -> Verdict:
    return "serious" if serious else "minor" if minor else "no_concern"
