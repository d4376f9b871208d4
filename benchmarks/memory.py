"""Peak memory of each resampling scheme, beyond the data and the draws.

Run: python benchmarks/memory.py
"""

import tracemalloc

import numpy as np
from tables import made_up, print_table

import slopewise as sw

JOBS = {
    "pairs, t": ({}, lambda m, reps: m.bootstrap(reps=reps, seed=1)),
    "residual, t": ({}, lambda m, reps: m.bootstrap("residual", reps=reps, seed=1)),
    "wild": ({}, lambda m, reps: m.bootstrap("wild", reps=reps, seed=1)),
    "cluster, t": ({"cluster": "group"}, lambda m, reps: m.bootstrap("cluster", reps=reps, seed=1)),
    "wild cluster, inverted": (
        {"cluster": "group"},
        lambda m, reps: m.bootstrap(reps=reps, seed=1),
    ),
    "block, t": ({"time": "order"}, lambda m, reps: m.bootstrap(reps=reps, seed=1)),
    "permutation": ({}, lambda m, reps: m.permutation_test("x1", reps=reps, seed=1)),
}


def peak(n, p, reps, roles, job):
    formula, table, _, _ = made_up(n, p)
    model = sw.ols(
        formula,
        table.with_columns(order=np.arange(n), group=np.arange(n) % min(n // 4, 5_000)),
        **roles,
    )
    job(model, 2).tidy()
    tracemalloc.start()
    result = job(model, reps)
    result.tidy()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{(most - result.draws.nbytes) / 1e6:.0f} MB"


if __name__ == "__main__":
    rows = [
        [name, peak(100, 5, 1_000_000, *job), peak(1_000_000, 20, 199, *job)]
        for name, job in JOBS.items()
    ]
    print_table(["Scheme", "100 x 5, 1,000,000 replicates", "1,000,000 x 20, 199 replicates"], rows)
