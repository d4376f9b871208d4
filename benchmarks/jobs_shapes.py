"""The fit and its table, over awkward shapes and from each kind of source.

No peer works out Bell-McCaffrey or Satterthwaite degrees of freedom, which our defaults do.
"""

import tempfile
from pathlib import Path

import baselines
import numpy as np
import polars as pl
import pyfixest
import statsmodels.api as sm
from jobs_fitting import errors, polars_ds_errors, scikit_learn, statsmodels_errors
from tables import Job, close, made_up, with_roles

import slopewise as sw

EXACT = close(1e-6)


def arrays(table, p):
    """x and y from the table. A NumPy peer pays for this, as we do."""
    x = table.select(pl.lit(1.0), *table.columns[1:p]).to_numpy()
    return x, table["y"].to_numpy()


def sized(n, p):
    formula, table, _, _ = made_up(n, p)
    name, ours = f"{n:,} x {p}", errors(formula, table)
    if p > 50:  # polars-ds is the slower of the two when wide
        yield Job(
            name, ours, "NumPy HC2", lambda: baselines.robust_errors(*arrays(table, p)), EXACT
        )
    else:
        yield Job(name, ours, "polars-ds HC2", lambda: polars_ds_errors(table, "hc2"), EXACT)
    if n < 1_000:  # here reading the formula is most of the job, and polars-ds has none
        frame = table.to_pandas()
        yield Job(
            f"{name}, pandas",
            errors(formula, frame),
            "statsmodels HC2",
            lambda: statsmodels_errors(formula, frame),
            EXACT,
        )


def with_options(n, p, clusters):
    formula, plain, _, _ = made_up(n, p)
    table, name = with_roles(plain, clusters=clusters), f"{n:,} x {p}"
    frame, codes = table.to_pandas(), table["c"].to_numpy()
    holes = plain.with_columns(
        pl.when(pl.int_range(n) % 100 != k).then(column) for k, column in enumerate(plain.columns)
    )
    hac = {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}
    unscaled = pyfixest.ssc(k_adj=False)
    curved = formula + " + I(x1 ** 2) + np.log(w) + x2:g"

    def weighted():
        (x, y), root = arrays(table, p), np.sqrt(table["w"].to_numpy())
        return baselines.robust_errors(x * root[:, None], y * root)

    yield Job(f"weights, {name}", errors(formula, table, weights="w"), "NumPy HC2", weighted, EXACT)
    yield Job(
        f"{p}% of rows missing, {name}",
        errors(formula, holes),
        "drop_nulls, polars-ds HC2",
        lambda: polars_ds_errors(holes.drop_nulls(), "hc2"),
        EXACT,
    )
    for se, peer in ("CR1", baselines.cluster_errors), ("CR2", baselines.cr2_errors):
        yield Job(
            f"{se}, {clusters:,} clusters, {name}",
            errors(formula, table, cluster="c", se=se),
            "NumPy",
            lambda peer=peer: peer(*arrays(table, p), codes),
            EXACT,
        )
    yield Job(
        f"HAC, 5 lags, {name}",
        errors(formula, table, time="t", lags=5),
        "statsmodels, arrays",
        lambda: sm.OLS(*arrays(table, p)[::-1]).fit(**hac).bse,
        EXACT,
    )
    yield Job(
        f"transforms and an interaction, {name}",
        lambda: np.sort(errors(curved, frame)()),
        "pyfixest HC2",
        lambda: np.sort(pyfixest.feols(curved, frame, vcov="HC2", ssc=unscaled).se()),
        EXACT,
    )


def shapes():
    for n, p in (20, 3), (1_000_000, 2), (300, 200), (50_000, 200):
        yield from sized(n, p)
    yield from with_options(500, 5, 20)
    yield from with_options(1_000_000, 10, 10_000)


def factors():
    formula, plain, _, _ = made_up(20_000, 5)
    table = with_roles(plain, levels=500, clusters=200)
    frame = table.to_pandas()
    for se, vcov in ("classical", "iid"), ("HC1", "HC1"), ("CR1", {"CRV1": "c"}):
        fit = errors(formula + " + g", frame, se=se, cluster="c" if se == "CR1" else None)
        yield Job(
            f"{se}, 500 levels, 20,000 x 5",
            lambda fit=fit: fit()[1:5],
            "pyfixest, slopes only",
            lambda vcov=vcov: pyfixest.feols(formula + " | g", frame, vcov=vcov).se(),
            EXACT,
        )

    def dense():
        dummies = table["g"].to_dummies().to_numpy()[:, 1:]
        x, y = arrays(table, 5)
        return baselines.robust_errors(np.c_[x, dummies], y)

    yield Job(
        "default, 500 levels, 20,000 x 5",
        errors(formula + " + g", table),
        "NumPy HC2, dense",
        dense,
        EXACT,
    )


def other_fit(n, p):
    formula, table, x, y = made_up(n, p)
    events, name = table.with_columns(y=y > 0), f"{n:,} x {p}"
    yield Job(
        f"logit, {name}",
        lambda: sw.logit(formula, events).tidy()["estimate"],
        "scikit-learn, fit only",
        lambda: scikit_learn(x, y > 0),
        close(1e-3),
    )
    if p < 50:  # Firth's profile intervals take minutes when wide
        yield Job(
            f"Firth's logit, {name}",
            lambda: sw.logit(formula, events, firth=True).tidy(),
            "scikit-learn, no penalty",
            lambda: scikit_learn(x, y > 0),
            None,
            "",
        )
    yield Job(
        f"lad, {name}",
        lambda: sw.lad(formula, table).tidy()["estimate"],
        "statsmodels, arrays, at most 200 steps",
        lambda: sm.QuantReg(y, x).fit(max_iter=200).params,
        lambda ours, theirs: np.allclose(ours, theirs, atol=0.03),
    )


def other_fits():
    for n, p in (20, 3), (200_000, 3), (1_000, 200):
        yield from other_fit(n, p)


def from_each_source(n, p, folder):
    formula, table, _, _ = made_up(n, p)
    csv, parquet = Path(folder, "data.csv"), Path(folder, "data.parquet")
    table.write_csv(csv)
    table.write_parquet(parquet)
    kinds = {
        "pandas": (table.to_pandas(), pl.from_pandas),
        "Polars": (table, lambda same: same),
        "Arrow": (table.to_arrow(), pl.from_arrow),
        "a dict": ({column.name: column.to_numpy() for column in table}, pl.DataFrame),
        "CSV": (csv, pl.read_csv),
        "sw.read(CSV)": (sw.read(csv, decimal="."), lambda _: pl.read_csv(csv)),
        "Parquet": (parquet, pl.read_parquet),
    }
    for kind, (data, load) in kinds.items():
        yield Job(
            f"{kind}, {n:,} x {p}",
            errors(formula, data),
            "Polars, polars-ds HC2",
            lambda data=data, load=load: polars_ds_errors(load(data), "hc2"),
            EXACT,
        )


def sources():
    with tempfile.TemporaryDirectory() as folder:
        for n, p in (20, 3), (1_000_000, 10):
            yield from from_each_source(n, p, folder)


GROUPS = {group.__name__: group for group in (shapes, factors, other_fits, sources)}
