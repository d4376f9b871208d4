"""Tables larger than memory: time, peak memory, scaling over workers, and what a cluster sends.

    python benchmarks/large.py FOLDER [--rows 100000000] [streaming] [workers] [passes]

It writes about 9 GB of Parquet to FOLDER once. Each timing is of a fresh process, with the files
in the system's cache, and is the best of three.
"""

import argparse
import collections
import json
import os
import pickle
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import slopewise as sw

FILE_ROWS = 1_000_000
COLUMNS = [f"x{k}" for k in range(10)]
FORMULA = "y ~ " + " + ".join(COLUMNS)


def write(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(rows // FILE_ROWS):
        if not (path := folder / f"part-{number}.parquet").exists():
            random = np.random.default_rng(number)
            x = random.standard_normal((10, FILE_ROWS))
            y = x.sum(axis=0) / 10 + random.standard_normal(FILE_ROWS) * (1 + (x[0] > 1))
            extra = {"y": y, "won": y > 0, "site": random.integers(0, 1_000, FILE_ROWS)}
            pl.DataFrame(dict(zip(COLUMNS, x)) | extra).write_parquet(path)


def first_files(folder, rows):
    """A folder of links to the first so many rows."""
    (part := folder.with_name(f"{folder.name}-{rows}")).mkdir(exist_ok=True)
    for number in range(rows // FILE_ROWS):
        if not (link := part / f"part-{number}.parquet").exists():
            os.link(folder / link.name, link)
    return part


def only_read(folder):
    for _ in pl.scan_parquet(folder).select("y", *COLUMNS).collect_batches():
        pass


def predict_to_file(folder):
    found = sw.ols(FORMULA, folder, se="classical").predict(interval="mean")
    found.sink_parquet(path := folder.with_name("predictions.parquet"))
    path.unlink()


JOBS = {
    "only reading the columns": only_read,
    "classical fit": lambda data: sw.ols(FORMULA, data, se="classical").tidy(),
    "default fit": lambda data: sw.ols(FORMULA, data).tidy(),
    "default fit, LazyFrame": lambda data: sw.ols(FORMULA, pl.scan_parquet(data)).tidy(),
    "1,000 clusters": lambda data: sw.ols(FORMULA, data, cluster="site").tidy(),
    "logistic fit": lambda data: sw.logit("won" + FORMULA[1:], data).tidy(),
    "classical fit, predictions to a file": predict_to_file,
}


def run_one(job, folder):
    sw.ols("y ~ x", {"y": [1, 2, 4.0], "x": [1, 2, 3]})
    started = time.perf_counter()
    JOBS[job](folder)
    seconds = time.perf_counter() - started
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


def measured(job, folder, tries=3):
    call = [sys.executable, __file__, folder, "--one", job]
    runs = [json.loads(subprocess.check_output(call)) for _ in range(tries)]
    return min(seconds for seconds, _ in runs), max(peak for _, peak in runs)


def streaming(folder, rows):
    print(f"| Job | {rows // 10:,} rows | Peak | {rows:,} rows | Peak |\n|" + " --- |" * 5)
    for number, job in enumerate(JOBS):
        found = [
            measured(job, first_files(folder, n), 3 if number < 3 else 1)
            for n in (rows // 10, rows)
        ]
        print(
            f"| {job} | " + " | ".join(f"{s:.2f} s | {peak:.0f} MB" for s, peak in found) + " |",
            flush=True,
        )


def local_cluster(count):
    from distributed import LocalCluster

    single = dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "ARROW_IO_THREADS"], "1")
    return LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        env=single,
        memory_limit=0,
    )


def workers(folder, rows):
    import dask.dataframe as dd

    data, seconds = first_files(folder, rows // 2), {}
    for count in (1, 2):
        with local_cluster(count) as cluster, cluster.get_client():
            sw.ols(FORMULA, dd.read_parquet(first_files(folder, 4 * FILE_ROWS)))
            times = []
            for _ in range(3):
                started = time.perf_counter()
                sw.ols(FORMULA, dd.read_parquet(data)).tidy()
                times.append(time.perf_counter() - started)
            seconds[count] = min(times)
    print(
        f"Default fit of {rows // 2:,} rows: {seconds[1]:.1f} s on one single-threaded worker, "
        f"{seconds[2]:.1f} s on two, which is {seconds[1] / seconds[2]:.2f} times as fast."
    )


def passes(folder, rows):
    """Counts the tasks, and weighs what goes out with each pass and what each task gives back."""
    import dask
    import dask.dataframe as dd

    from slopewise.sources import cluster

    seen, work_on = collections.Counter(), cluster._work_on

    def counted(job, piece, *details, **options):
        started = time.perf_counter()
        found = work_on(job, piece, *details, **options)
        seen["seconds"] += time.perf_counter() - started
        seen["rows"] += piece.size * min(len(piece.frame.columns) / 11, 1)
        seen["back"] += len(pickle.dumps(found))
        seen["out"] = max(seen["out"], len(job))
        return found

    cluster._work_on, count = counted, 10
    n = count * FILE_ROWS
    dask.config.set({"scheduler": "sync", "optimization.tune.active": False})
    data = dd.read_parquet(first_files(folder, n), split_row_groups=False)

    def fitted(**options):
        return lambda: sw.ols(FORMULA, data, **options)

    plain, clustered = fitted(), fitted(cluster="site")
    analyses = {
        "classical fit": (None, lambda _: fitted(se="classical")().tidy()),
        "default fit": (None, lambda _: plain().tidy()),
        "fit with 1,000 clusters": (None, lambda _: clustered().tidy()),
        "logistic fit": (None, lambda _: sw.logit("won" + FORMULA[1:], data).tidy()),
        "`glance`": (plain, lambda m: m.glance()),
        "`anova`": (plain, lambda m: m.anova()),
        "`effects`": (plain, lambda m: m.effects()),
        "pairs `bootstrap`, 999, with t intervals": (plain, lambda m: m.bootstrap(reps=999).tidy()),
        "wild `bootstrap`, the same": (plain, lambda m: m.bootstrap("wild", reps=999).tidy()),
        "cluster `bootstrap`": (clustered, lambda m: m.bootstrap("cluster").tidy()),
        "wild cluster `bootstrap`": (clustered, lambda m: m.bootstrap().tidy()),
        "`check`": (plain, lambda m: m.check()),
        "`influence`": (plain, lambda m: m.influence().tidy()),
        "`boxcox`": (plain, lambda m: m.boxcox()),
        "`select` by BIC": (plain, lambda m: m.select(criterion="bic")),
        "`report`": (plain, lambda m: m.report(folder.with_name("report.html"))),
    }
    print("| Analysis | Passes | Out | Back | Work |\n|" + " --- |" * 5)
    for name, (before, analysis) in analyses.items():
        model = before and before()
        model and model.tidy()
        seen.clear()
        analysis(model)
        out, back, work = seen["out"] / 1e3, seen["back"] / 1e3 / count, seen["seconds"] / count
        print(
            f"| {name} | {seen['rows'] / n:.1f} | {out:,.0f} kB | {back:,.0f} kB | {work:.2f} s |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["streaming", "workers", "passes"])
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--one")
    given = parser.parse_intermixed_args()
    warnings.simplefilter("ignore", sw.SlopewiseWarning)
    if given.one:
        run_one(given.one, given.folder)
    else:
        write(everything := given.folder / "all", given.rows)
        for part in given.parts:
            {"streaming": streaming, "workers": workers, "passes": passes}[part](
                everything, given.rows
            )
