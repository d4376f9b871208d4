"""Summaries of rows that merge, so that one pass gives them however the rows are cut."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.numerics import Array


@dataclass(frozen=True)
class Tally:
    """One column's range and moments and, if it holds codes, how often each occurs."""

    count: int
    low: float
    high: float
    at_low: int
    at_high: int
    lowest_row: int
    mean: float
    squares: float
    by_code: Array

    @classmethod
    def of(cls, x: Array, start: int) -> "Tally":
        row, high, mean = int(x.argmin()), x.max(), x.mean()
        at_low, at_high = (int(np.count_nonzero(x == end)) for end in (x[row], high))
        gaps, by_code = x - mean, np.bincount(x) if x.dtype.kind == "i" else np.zeros(0, int)
        return cls(len(x), x[row], high, at_low, at_high, start + row, mean, gaps @ gaps, by_code)

    def __add__(self, later: "Tally") -> "Tally":
        count, gap = self.count + later.count, later.mean - self.mean
        low, high = min(self.low, later.low), max(self.high, later.high)
        by_code = np.zeros(max(len(self.by_code), len(later.by_code)), int)
        for one in (self, later):
            by_code[: len(one.by_code)] += one.by_code
        return Tally(
            count,
            low,
            high,
            sum(one.at_low for one in (self, later) if one.low == low),
            sum(one.at_high for one in (self, later) if one.high == high),
            (self if self.low == low else later).lowest_row,
            self.mean + gap * later.count / count,
            self.squares + later.squares + gap * gap * self.count * later.count / count,
            by_code,
        )

    @property
    def has_between(self) -> bool:
        """Whether it has more than two values."""
        return self.at_low + self.at_high < self.count

    @property
    def sd(self) -> float:
        return float(np.sqrt(self.squares / self.count))


@dataclass
class SumsByCode:
    """Sums over the rows with each code. A block holds few of the codes, and sends only those."""

    count: int
    codes: Array | None  # None once `sums` has a row for every code
    sums: Array

    def full(self) -> Array:
        if self.codes is None:
            return self.sums
        sums = np.zeros((self.count, self.sums.shape[1]))
        sums[self.codes] = self.sums
        return sums

    def __add__(self, later: "SumsByCode") -> "SumsByCode":
        sums = self.full()
        codes = later.codes
        if codes is None or (len(codes) and codes[-1] - codes[0] + 1 == len(codes)):  # a quick run
            sums[0 if codes is None else codes[0] :][: len(later.sums)] += later.sums
        else:
            sums[codes] += later.sums
        return SumsByCode(self.count, None, sums)

    def __reduce__(self) -> Any:
        if self.codes is not None:
            return SumsByCode, (self.count, self.codes, self.sums)
        codes = np.flatnonzero(self.sums.any(axis=1))
        return SumsByCode, (self.count, codes, self.sums[codes])


@dataclass(frozen=True)
class Largest:
    """The rows with the largest values, in falling order. Of equal ones, the earlier come first."""

    most: int
    rows: Array
    values: Array

    @classmethod
    def of(cls, most: int, rows: Array, values: Array) -> "Largest":
        if len(values) > most:
            high = values >= np.partition(values, -most)[-most]
            rows, values = rows[high], values[high]
        order = np.argsort(-values, kind="stable")[:most]
        return cls(most, rows[order], values[order])

    def __add__(self, later: "Largest") -> "Largest":
        return self.of(self.most, np.r_[self.rows, later.rows], np.r_[self.values, later.values])


def scrambled(bits: Array) -> Array:
    """SplitMix64's mixing function, for whole arrays and without Numba."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
