"""Running replicates in batches, on all cores, in bounded memory."""

import secrets
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from slopewise.design.blocks import Block
from slopewise.errors import SlopewiseError, whole_number
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.numerics import STREAM_BLOCK, Array
from slopewise.numerics.parallel import ending, map_ordered, spans
from slopewise.numerics.progress import progress

DEFAULT_REPS = 9_999
MAX_REPS = 10_000_000
_MAX_DRAWS = 200_000_000
_PASS_VALUES = 1_000_000
_TIE = 1e-9


class Scheme(Protocol):
    """One way to make replicates. `units` are directions of length 1 in the fit's basis."""

    @property
    def label(self) -> str: ...

    @property
    def batch(self) -> int:
        """Replicates to make at once. It must not depend on the number of threads."""

    def deviations(self, replicates: Array, units: Array) -> Array:
        """Each replicate's estimate minus the fit's, as units x replicates."""

    def variances(self, replicates: Array, units: Array) -> Array:
        """Each replicate's own estimate of its variance."""

    def observed_variances(self, units: Array) -> Array:
        """The same estimate, from the data."""


def checked_seed(seed: Any) -> int:
    if seed is None:
        return secrets.randbits(32)
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**32))
    return whole_number("seed", seed, 0, 2**63 - 1)


def checked_reps(reps: object, width: int) -> int:
    count = whole_number("reps", reps, 2, MAX_REPS)
    if count * width > _MAX_DRAWS:
        raise SlopewiseError(
            f"{count:,} replicates of {width:,} values pass the limit of {_MAX_DRAWS:,} draws. "
            f"Use reps={_MAX_DRAWS // width} or fewer."
        )
    return count


def affordable_reps(work_each: float, budget: float) -> int:
    """The usual number of replicates, or the most that fit the budget, which may be none."""
    return next(
        (reps for reps in (DEFAULT_REPS, 1_999, 999, 399, 199) if reps * work_each <= budget), 0
    )


def batch_size(values_each: int, room: int = 250_000, fewest: int = 1) -> int:
    """A multiple of the solver's lanes where there is room."""
    size = max(room // max(values_each, 1), fewest)
    return min(size - size % 64 if size >= 64 else size, 4_096)


def for_one_pass(fit: Fit, batch: int, values_each: int) -> int:
    """Reading a source again is dear, so a pass over one serves many batches."""
    return batch * max(1, _PASS_VALUES // (batch * values_each)) if fit.design.streams else batch


def fold_batches(
    fit: Fit, replicates: Array, batch: int, step: Callable[[Rows, slice], Array]
) -> Array:
    """Add up `step` over the rows, for each batch of the replicates."""
    parts = spans(len(replicates), batch)

    def each_batch(rows: Rows) -> Array:
        rows = on_whole_streams(rows, fit.n)
        return (
            step(rows, parts[0]) if len(parts) == 1 else np.hstack([step(rows, p) for p in parts])
        )

    return fit.fold(each_batch)


def on_whole_streams(rows: Rows, n: int) -> Rows:
    """A worker's rows can begin or end inside a random stream's block. Zeros fill out the rest."""
    start, stop = rows.place.start, rows.place.stop
    ends = start % STREAM_BLOCK, min(-stop % STREAM_BLOCK, n - stop)
    if not any(ends):
        return rows
    block = Block({}, slice(0, rows.block.size + sum(ends)), start - ends[0])
    linear, residual, leverage = (
        np.pad(v, ends) for v in (rows.linear, rows.residual, rows.leverage)
    )
    return Rows(
        block, np.pad(rows.z, ((0, 0), ends)), linear, residual, leverage, None, rows.whitening
    )


def stream_blocks(rows: Rows) -> Iterator[tuple[int, slice]]:
    """The random streams' blocks within these rows: their numbers and their places."""
    return enumerate(spans(rows.block.size, STREAM_BLOCK), rows.block.start // STREAM_BLOCK)


def run(
    work: Callable[[Array], Array],
    reps: int,
    batch: int,
    label: str,
    fit: Fit | None = None,
    *,
    serial: bool = False,
) -> Array:
    """`work` gives a column for each replicate that it is passed.

    Threads take batches or, if `work` folds over a `fit` of many blocks, the blocks.
    """
    parts = spans(reps, batch)
    serial = serial or (
        fit is not None and (fit.design.streams or fit.n > 4 * fit.design.block_rows)
    )
    results = (map if serial else map_ordered)(
        lambda part: work(np.arange(part.start, part.stop)), parts
    )
    out = np.empty(0)
    with progress(label, reps) as update, ending(results):
        for result, part in zip(results, parts):
            if part.start == 0:
                out = np.empty((*result.shape[:-1], reps))
            out[..., part] = result
            update(part.stop)
    return out


def tail_count(draws: Array, observed: float) -> int:
    """How many draws reach `observed`. One that differs only by rounding is a tie."""
    slack = _TIE * max(abs(observed), 1.0) if np.isfinite(observed) else 0.0
    return int(np.count_nonzero(draws >= observed - slack))


def simulated_p(count: Any, reps: Any) -> Any:
    """The data count as one more replicate, so the p-value is never 0."""
    return (count + 1) / (reps + 1)


def share_error(share: Any, reps: Any) -> Any:
    return np.sqrt(share * (1 - share) / reps)
