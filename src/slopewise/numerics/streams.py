"""Random draws keyed by (seed, replicate, block of rows), never by thread or chunk.

The generator is SplitMix64 (Steele, Lea and Flood, 2014). Indices are made by Lemire's (2019)
multiply-and-reject method, two from each 64-bit word, so they are exactly uniform.
"""

import numpy as np

from slopewise.numerics import STREAM_BLOCK, Array
from slopewise.numerics.compiled import kernel

BLOCK = STREAM_BLOCK
_FAN = 256  # parts that one multinomial draw splits its total among
_GROUP = 64  # replicates that share a NumPy generator
_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_HALF, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)
_ONE = np.uint64(1)
_WEBB = np.sqrt([1.5, 1.0, 0.5] * 2) * np.repeat([-1, 1], 3)


@kernel
def _mix(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def _stream(seed: int, replicate: int, block: int) -> np.uint64:
    key = _mix(np.uint64(seed) * _GAMMA + _GAMMA) + np.uint64(replicate) * _GAMMA
    return _mix(_mix(key) + np.uint64(block) * _GAMMA)


@kernel
def _redraw(state: np.uint64, bound: np.uint64) -> np.uint64:
    """An index from a stream of its own, for the rare word that would have been biased."""
    state = _mix(~state)
    while True:
        state += _GAMMA
        product = (_mix(state) & _LOW) * bound
        if product & _LOW >= (_LOW + _ONE) % bound:
            return product >> _HALF


@kernel
def _fill_indices(out: Array, count: int, state: np.uint64, size: int, shrinking: bool) -> None:
    """`count` indices below `size` or, if `shrinking`, below size, size - 1, and so on."""
    pairs, step = (count + 1) // 2, np.uint64(1 if shrinking else 0)
    at = state
    for k in range(pairs):
        at += _GAMMA
        word = _mix(at)
        out[2 * k], out[2 * k + 1] = word & _LOW, word >> _HALF
    for k in range(count):
        bound = np.uint64(size) - step * np.uint64(k)
        product = np.uint64(out[k]) * bound
        out[k] = product >> _HALF
        if product & _LOW < bound and product & _LOW < (_LOW + _ONE) % bound:
            out[k] = _redraw(state + np.uint64(k), bound)


@kernel
def fill_counts(
    out: Array, seed: int, replicates: Array, block: int, totals: Array, less: float, times: bool
) -> None:
    """How often each row of one block is drawn, minus `less`; or if `times`, that times out^2."""
    size = out.shape[1]
    bound = np.uint64(size)
    biased = (_LOW + _ONE) % bound
    counts, words = np.empty(size, np.uint8), np.empty(totals.max() // 2 + 1, np.uint64)
    picks = words.view(np.uint32)
    for b in range(len(replicates)):
        for i in range(size):
            counts[i] = 0
        state, left = _stream(seed, replicates[b], block), totals[b]
        if size == BLOCK:  # a power of two needs no rejection, and a word holds five indices
            for _ in range(left // 5):
                state += _GAMMA
                word = _mix(state)
                for part in range(5):
                    counts[(word >> np.uint64(12 * part)) & np.uint64(BLOCK - 1)] += 1
            left %= 5
        # Nearly always no word is rejected, and loops without that test run in vector lanes.
        at, lowest = state, np.uint32(_LOW)
        for k in range((left + 1) // 2):
            at += _GAMMA
            words[k] = _mix(at)
        for k in range(left + left % 2):
            product = np.uint64(picks[k]) * bound
            picks[k], lowest = product >> _HALF, min(lowest, np.uint32(product))
        if lowest >= biased:
            for k in range(left):
                counts[picks[k]] += 1
            left = 0
        while left > 0:
            state += _GAMMA
            word = _mix(state)
            first, second = (word & _LOW) * bound, (word >> _HALF) * bound
            if first & _LOW >= biased and second & _LOW >= biased:
                counts[first >> _HALF] += 1
                counts[second >> _HALF] += left > 1
                left -= 2
        row, shift = out[b], out.dtype.type(less)
        if times:
            for i in range(size):
                row[i] *= row[i] * out.dtype.type(counts[i])
        else:
            for i in range(size):
                row[i] = out.dtype.type(counts[i]) - shift


@kernel
def fill_signs(out: Array, seed: int, replicates: Array, block: int, values: Array) -> None:
    """`values`, each with a random sign."""
    size = out.shape[1]
    padded, spare = np.zeros(size + 64, out.dtype), np.empty(size + 64, out.dtype)
    for i in range(size):
        padded[i] = values[i]
    masks = np.empty(32, np.uint32)
    for bit in range(32):
        masks[bit] = 1 << bit
    for b in range(len(replicates)):
        state, word = _stream(seed, replicates[b], block), np.uint64(0)
        for start in range(0, size, 32):
            if start % 64 == 0:
                state += _GAMMA
                word = _mix(state)
            half = np.uint32(word >> np.uint64(start % 64))
            for bit in range(32):
                value = padded[np.uint64(start + bit)]
                spare[np.uint64(start + bit)] = value if np.uint32(half & masks[bit]) else -value
        row = out[b]
        for i in range(size):
            row[i] = spare[i]


@kernel
def fill_picks(
    out: Array, seed: int, replicates: Array, block: int, pool: Array, scale: Array
) -> None:
    """Values picked from `pool` with replacement, each times its column's `scale`."""
    size = out.shape[1]
    picks = np.empty(size + 1, np.uint32)
    for b in range(len(replicates)):
        _fill_indices(picks, size, _stream(seed, replicates[b], block), len(pool), False)
        row = out[b]
        for i in range(size):
            row[i] = pool[picks[i]] * scale[i]


@kernel
def fill_shuffles(out: Array, seed: int, replicates: Array, values: Array, ends: Array) -> None:
    """`values` in random order (Fisher and Yates) within each stratum; `ends` are their limits."""
    picks = np.empty(len(values) + 1, np.uint32)
    for b in range(len(replicates)):
        row, start = out[b], 0
        for i in range(len(values)):
            row[i] = values[i]
        for stratum in range(len(ends)):
            size = ends[stratum] - start
            _fill_indices(picks, size - 1, _stream(seed, replicates[b], stratum), size, True)
            for k in range(size - 1):
                last, other = np.uint64(start + size - 1 - k), np.uint64(start) + picks[k]
                row[last], row[other] = row[other], row[last]
            start = ends[stratum]


@kernel
def sample_products(
    out: Array, seed: int, replicates: Array, table: Array, size: int, apart: bool
) -> None:
    """Packed cross-products of `size` drawn rows; if `apart`, the last column draws its own."""
    width = table.shape[1]
    picks, others = np.empty(BLOCK + 1, np.uint32), np.empty(BLOCK + 1, np.uint32)
    drawn = np.empty((width, min(size, BLOCK)))
    for b in range(len(replicates)):
        for block in range((size + BLOCK - 1) // BLOCK):
            count = min(BLOCK, size - block * BLOCK)
            _fill_indices(picks, count, _stream(seed, replicates[b], 2 * block), len(table), False)
            for i in range(count):
                for j in range(width):
                    drawn[j, i] = table[picks[i], j]
            if apart:
                _fill_indices(
                    others, count, _stream(seed, replicates[b], 2 * block + 1), len(table), False
                )
                for i in range(count):
                    drawn[width - 1, i] = table[others[i], width - 1]
            for j in range(width):
                for k in range(j + 1):
                    total = 0.0
                    for i in range(count):
                        total += drawn[j, i] * drawn[k, i]
                    out[j * (j + 1) // 2 + k, b] += total


def fill_multipliers(
    out: Array, seed: int, replicates: Array, block: int, values: Array, webb: bool
) -> None:
    """`values` times Rademacher's two-point or Webb's six-point weights."""
    if webb:
        fill_picks(out, seed, replicates, block, _WEBB, values)
    else:
        fill_signs(out, seed, replicates, block, values.astype(out.dtype))


def generator(seed: int, *keys: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64([seed, *keys]))


class BlockTotals:
    """How many of the `draws` fall in each block. With counts inside blocks, a multinomial.

    Many blocks are split as a tree, so that any one can be had without drawing the others.
    """

    def __init__(self, seed: int, replicates: Array, units: int, draws: int) -> None:
        self._seed, self._replicates, self._units, self._draws = seed, replicates, units, draws
        self._split: dict[tuple[int, int], Array] = {}

    def __call__(self, block: int, size: int = BLOCK) -> Array:
        """For each replicate, the draws among the units from `block * size` on, `size` of them."""
        if size >= self._units:
            return np.full(len(self._replicates), self._draws)
        parent, wide = block // _FAN, size * _FAN
        if (totals := self._split.get((wide, parent))) is None:
            totals = self._drawn(parent, size)
            if len(self._split) > 5:  # rows come in order, so only the latest are needed again
                self._split = {}
            self._split[wide, parent] = totals
        return totals[block % _FAN]

    def counts(self, which: Array, start: int, stop: int) -> Array:
        """How often some of the replicates draw each unit from `start` to `stop`."""
        parts, replicates = [], self._replicates[which]
        for block in range(start // BLOCK, -(-stop // BLOCK)):
            parts.append(np.empty((len(which), min(BLOCK, self._units - block * BLOCK))))
            fill_counts(parts[-1], self._seed, replicates, block, self(block)[which], 0.0, False)
        return (parts[0] if len(parts) == 1 else np.hstack(parts))[:, start % BLOCK :][
            :, : stop - start
        ]

    def _drawn(self, parent: int, size: int) -> Array:
        wide, replicates = size * _FAN, self._replicates
        units = min(wide, self._units - parent * wide)
        shares, key = (
            np.diff(np.r_[0:units:size, units]) / units,
            (size, parent) * (units < self._units),
        )
        totals = np.empty((len(shares), len(replicates)), np.int64)
        for group in np.unique(replicates // _GROUP).tolist():
            whole = BlockTotals(
                self._seed, group * _GROUP + np.arange(_GROUP), self._units, self._draws
            )
            drawn = generator(self._seed, group, *key).multinomial(whole(parent, wide), shares)
            members = replicates // _GROUP == group
            totals[:, members] = drawn[replicates[members] % _GROUP].T
        return totals


def unit_counts(seed: int, replicates: Array, units: int, draws: int) -> Array:
    """The counts of all units, as replicates x units."""
    return BlockTotals(seed, replicates, units, draws).counts(np.arange(len(replicates)), 0, units)
