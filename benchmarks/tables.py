"""What the benchmark scripts share."""

import multiprocessing
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl


def print_table(headings, rows):
    """As Markdown, ready for the docs."""
    for row in [headings, ["---"] * len(headings), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def on_all_cores(work, jobs):
    """Many small fits go fastest in one single-threaded process for each core."""
    os.environ.update(SLOPEWISE_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    with multiprocessing.get_context("spawn").Pool() as pool:
        return pool.map(work, jobs, chunksize=1)


@dataclass
class Job:
    name: str
    ours: Callable
    peer: str
    theirs: Callable
    agree: Callable | None
    target: str = "2x"


@dataclass
class Timed:
    answer: object
    seconds: float


def after(make, call):
    """Work that times `call` alone, on something newly made, since fitted models cache results."""

    def work():
        made = make()
        start = time.perf_counter()
        return Timed(call(made), time.perf_counter() - start)

    return work


def shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def made_up(n, p, seed=0):
    """A formula, a Polars table, and the same data as arrays with a column of ones."""
    random = np.random.default_rng(seed)
    x = np.column_stack([np.ones(n), random.normal(size=(n, p - 1))])
    y = x @ random.normal(size=p) / p**0.5 + random.normal(size=n) * (0.7 + 0.4 * np.abs(x[:, 1]))
    names = [f"x{k}" for k in range(1, p)]
    table = pl.DataFrame({"y": y, **{name: x[:, k + 1].copy() for k, name in enumerate(names)}})
    return "y ~ " + " + ".join(names), table, x, y


def with_roles(table, levels=5, clusters=50):
    """Adds a text factor g, weights w, clusters c and a time order t."""
    random, order = np.random.default_rng(1), np.arange(len(table))
    return table.with_columns(
        g=pl.Series([f"g{k:03}" for k in range(levels)]).gather(random.permutation(order) % levels),
        w=random.uniform(0.5, 2, len(order)),
        c=random.integers(clusters, size=len(order)),
        t=order,
    )


def close(tolerance):
    return lambda ours, theirs: np.allclose(
        np.asarray(ours, float), np.asarray(theirs, float), tolerance, tolerance / 100
    )


def same_spread(ours, theirs):
    """For draws from different random streams: equal within simulation error."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    allowed = 6 / min(len(ours), len(theirs)) ** 0.5
    gap = np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0)
    return np.all(gap < allowed) and np.allclose(ours.std(axis=0), theirs.std(axis=0), allowed, 0)
