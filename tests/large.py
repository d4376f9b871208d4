"""One table in every kind of source, and the analyses that must not depend on which."""

import functools
import gzip
import itertools

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl

import slopewise as sw

N = 9_000
FORMULA = "y ~ x + log(z) + g"
CUTS = {
    "even": [0, 3_000, 6_000, N],
    "ragged": [0, 0, 7, 4_100, 4_100, 8_950, N, N],  # three are empty
}


@functools.cache
def table():
    """Clusters span all pieces, one level comes only at the end, and a few rows are wild."""
    random = np.random.default_rng(8)
    x, z = random.normal(1_000, 2, N), random.lognormal(size=N)
    site = random.integers(0, 45, N)
    g = np.where(np.arange(N) >= N - 40, "b-late", random.choice(["a", "c"], N))
    signal = 0.3 * (x - 1_000) + 0.5 * np.log(z) + (g == "c") + random.normal(size=45)[site] / 3
    y = 20 + signal + random.normal(size=N) * (1 + z / 4).clip(max=4)
    x[[11, 5_000]], y[[11, 5_000]] = 1_040, 5
    return pl.DataFrame(
        {
            "y": y,
            "x": pl.Series(x).scatter(list(range(3, N, 97)), None),
            "z": z,
            "g": g,
            "noise": random.normal(size=N),
            "site": [f"s{k}" for k in site],
            "w": random.integers(0, 4, N),
            "day": np.arange(N) // 3,
            "won": np.where(signal + random.logistic(size=N) > 0.5, "yes", "no"),
            "name": [f"n{k}" for k in range(N)],
        }
    )


def parts(cuts, data=None):
    data = table() if data is None else data
    return [data[start:stop] for start, stop in itertools.pairwise(cuts)]


def write_folder(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames):
        frame.write_parquet(folder / f"part-{5 * number}.parquet")
    return folder


def dask_frame(frames):
    pieces = [dask.delayed(frame.to_pandas(), traverse=False) for frame in frames]
    return dd.from_delayed(pieces, meta=max(frames, key=len).head(0).to_pandas(), verify_meta=False)


def source(kind, chunking, folder, monkeypatch):
    frames, rows = parts(CUTS[chunking]), {"even": 4_096, "ragged": 1_777}[chunking]
    monkeypatch.setattr("slopewise.sources.parquet.piece_rows", lambda width: rows)
    monkeypatch.setattr("slopewise.sources.lazy.piece_rows", lambda width: 4 * rows)
    monkeypatch.setattr("slopewise.sources.long_text.PIECE_BYTES", 100 * rows)
    match kind:
        case "dask":
            return dask_frame(frames)
        case "file":
            table().write_parquet(data := folder / "all.parquet", row_group_size=2_000)
        case "folder":
            data = write_folder(folder / "parts", frames)
        case "glob":
            data = write_folder(folder / "parts", frames) / "part-*"
        case "lazy":
            data = pl.concat([frame.lazy() for frame in frames])
        case "csv":
            table().write_csv(data := folder / "all.csv")
        case "zipped":
            (data := folder / "all.csv.gz").write_bytes(
                gzip.compress(table().write_csv().encode(), 1)
            )
    return sw.read(data, stream=True)


def plain(frame):
    """Any table, lazy or not, as a Polars one."""
    frame = frame.compute(scheduler=None) if hasattr(frame, "compute") else frame
    return (
        (frame if isinstance(frame, pl.DataFrame | pl.LazyFrame) else pl.from_pandas(frame))
        .lazy()
        .collect()
    )


def fits(data):
    m = sw.ols(FORMULA, data)
    yield "default", m.tidy()
    yield "glance", m.glance()
    for se in ("classical", "HC3", "adaptive"):
        yield se, m.with_se(se).tidy()
    yield "test", m.test("x = 0.3, log(z) = 0.5").tidy()
    yield "anova", m.anova(type=3).tidy()
    yield "effects", m.effects().tidy()
    yield "means", m.means("g").contrasts()
    yield "nested", sw.compare(sw.ols("y ~ x", data), m).tidy()
    yield "weighted", sw.ols("log(y) ~ center(x) + ns(z, 3)", data, weights="w").effects().tidy()
    yield "in time", sw.ols(FORMULA, data, time="day").tidy()


def resamples(data):
    m = sw.ols(FORMULA, data)
    for method in ("pairs", "wild"):
        drawn = m.bootstrap(method, reps=200, seed=3)
        yield f"{method} draws", drawn
        yield method, drawn.tidy()
    yield "wild test", drawn.test("x = 0.28")
    yield "bca", m.bootstrap(reps=99, seed=3).tidy(interval="bca")


def clusters(data):
    m = sw.ols(FORMULA, data, cluster="site", weights="w")
    yield "CR2", m.tidy()
    yield "CR2 anova", m.anova().tidy()
    for se in ("CR1", "CR3"):
        yield se, m.with_se(se).tidy()
    for method in ("cluster", "wild_cluster"):
        drawn = m.bootstrap(method, reps=200, seed=3)
        yield f"{method} draws", drawn
        yield method, drawn.tidy()


def logistic(data):
    m = sw.logit("won ~ x + log(z) + g", data, event="no")
    yield "logit", m.tidy()
    yield "logit glance", m.glance()
    yield "logit effects", m.effects().tidy()
    yield "logit draws", m.bootstrap(reps=20, seed=3)
    m = sw.logit("won ~ log(z)", data, cluster="site")
    yield "logit CR2", m.tidy()
    yield "logit clusters", m.bootstrap(reps=20, seed=3).tidy()


def diagnostics(data):
    m = sw.ols("y ~ x + z + g + noise", data)
    checks = m.check(label="name")
    yield "evidence", checks.evidence()
    yield "verdicts", plain(checks.tidy()).select("verdict")
    yield "unusual", checks.influence.tidy()
    yield "without", m.without("z > 9").tidy()
    yield "with and without", m.with_and_without(["n11", "n5000"], label="name").tidy()
    yield "boxcox", m.boxcox().tidy()
    yield "select", m.select(reps=0).tidy()
    yield "augment", m.augment()
    yield "predict", m.predict()


ANALYSES = [fits, resamples, clusters, logistic, diagnostics]


@functools.cache
def in_memory(analysis):
    return dict(analysis(table()))


def assert_same(found, expected, first_row=0):
    assert list(found) == list(expected)
    for name, own in found.items():
        if hasattr(own, "draws"):  # single precision holds a draw to 1e-5 standard errors
            spread = np.nanstd(expected[name].draws, axis=0)
            np.testing.assert_allclose(
                own.draws / spread, expected[name].draws / spread, rtol=0, atol=1e-5, err_msg=name
            )
            continue
        own, wanted = plain(own), plain(expected[name])
        assert own.columns == wanted.columns, name
        for column in wanted:
            if not column.dtype.is_numeric():
                assert own[column.name].to_list() == column.to_list(), (name, column.name)
                continue
            resampled = "reps" in wanted.columns or name == "wild test"
            np.testing.assert_allclose(
                own[column.name] - (first_row if column.name == "row" else 0),
                column,
                rtol=1e-4 if resampled else 1e-7,
                atol=1e-6 if resampled else 1e-11,
                err_msg=f"{name}: {column.name}",
            )
