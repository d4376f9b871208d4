"""Models from every kind of input go to other processes, are fitted there, and come back."""

import multiprocessing
import pickle
import threading
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import threadpoolctl
from calls import CALLS
from made_up import table
from matplotlib.figure import Figure

import slopewise as sw
from slopewise.document.drawing import _saving_lock, image
from slopewise.numerics.parallel import serial_blas

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
STARTS = sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
FILES = ["csv", "long_csv", "xlsx", "parquet"]
KINDS = ["dict", "polars", "chunks", "pandas", "nullable", "arrow", *FILES]


def frame(n=150):
    return pl.DataFrame(table(n)).with_columns(
        day=pl.col("t").cast(pl.Date), flag=pl.col("event").cast(pl.Boolean)
    )


def given_as(kind, folder):
    data, path = frame(3_000 if kind == "long_csv" else 150), folder / f"d.{kind.split('_')[-1]}"
    if kind in FILES:
        write = {".csv": data.write_csv, ".xlsx": data.write_excel}
        write.get(path.suffix, data.write_parquet)(path)
        return path
    return {
        "dict": lambda: data.to_dict(as_series=False),
        "polars": lambda: data,
        "chunks": lambda: pl.concat([data[:50], data[50:]], rechunk=False),
        "pandas": lambda: data.to_pandas().astype({"g": "category"}),
        "nullable": lambda: data.to_pandas().convert_dtypes(),
        "arrow": lambda: data.to_arrow().set_column(
            3, "g", pa.array(data["g"]).dictionary_encode()
        ),
    }[kind]()


@pytest.fixture(scope="module", params=STARTS)
def elsewhere(request):
    frame().sort("x").lazy().collect(engine="streaming")  # so Polars' threads are running
    with multiprocessing.get_context(request.param).Pool(1) as pool:
        yield lambda work, *arguments: pool.apply_async(work, arguments).get(120)


def fit(data):
    return sw.ols("y ~ x + g + flag + day", data, cluster="cluster")


def later_uses(model):
    """These read columns that the fit did not."""
    new = {"x": [0.0], "g": ["A "], "flag": [True], "day": ["1970-02-01"]}
    shuffled = model.permutation_test("x", within="event", reps=99, seed=1)
    return [str(model.predict(new)), str(model.without("w > 2")), str(shuffled)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_is_the_same_wherever_it_is_fitted_or_used(kind, elsewhere, tmp_path):
    data = given_as(kind, tmp_path)
    here, there = fit(data), elsewhere(fit, data)
    assert str(there) == str(pickle.loads(pickle.dumps(here))) == str(here)
    assert np.array_equal(there.vcov(), here.vcov())
    plain = sw.ols("y ~ x + g + flag + day", data)
    assert elsewhere(later_uses, plain) == later_uses(plain)


def every_call(model):
    found = {name: call(model) for name, call in CALLS.items() if name != "odds_ratios"}
    tables = {name: r.tidy() if hasattr(r, "tidy") else r for name, r in found.items()}
    return tables, found["bootstrap"].draws


@pytest.mark.parametrize("kind", ["chunks", "arrow"])
def test_every_method_works_in_another_process(kind, elsewhere, tmp_path):
    model = sw.ols("y ~ x + g", given_as(kind, tmp_path))
    (theirs, their_draws), (ours, our_draws) = elsewhere(every_call, model), every_call(model)
    assert np.array_equal(their_draws, our_draws)
    assert {name: str(t) for name, t in theirs.items()} == {n: str(t) for n, t in ours.items()}


def fit_to_examples():
    data = sw.datasets.penguins()
    labels = pd.Series(data["island"].to_list(), dtype="string[python]")
    return str(sw.ols("body_mass_g ~ sex", data, cluster=labels))


def test_examples_and_separate_columns_work_in_another_process(elsewhere):
    assert elsewhere(fit_to_examples) == fit_to_examples()


def test_errors_come_back_with_their_row(elsewhere, tmp_path):
    (path := tmp_path / "d.csv").write_text("y,x\n" + "1,2\n3,5\n4,4\n" * 5 + "2,1..5\n")
    with pytest.raises(sw.SlopewiseError, match="'1..5' in row 17"):
        elsewhere(sw.ols, "y ~ log(x)", path)


@pytest.mark.skipif("fork" not in STARTS, reason="There is no fork here.")
def test_a_forked_process_refuses_to_stream(tmp_path):
    path = given_as("parquet", tmp_path)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for data in sw.read(path, stream=True), pl.scan_parquet(path):
            with pytest.raises(sw.SlopewiseError, match='get_context."spawn"'):
                pool.apply_async(fit, [data]).get(120)


def blas_and_a_picture():
    image(Figure(), "png")
    return threadpoolctl.threadpool_info()


@pytest.mark.skipif("fork" not in STARTS, reason="There is no fork here.")
def test_a_fork_inherits_no_lock_or_limit_from_another_thread():
    expected, inside = blas_and_a_picture(), threading.Event()

    def busy():
        with serial_blas, _saving_lock:
            inside.set()
            time.sleep(0.2)

    (thread := threading.Thread(target=busy)).start()
    inside.wait()
    with serial_blas, multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(blas_and_a_picture).get(60) == expected
    thread.join()
