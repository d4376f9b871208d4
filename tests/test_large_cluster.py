"""A real cluster of two worker processes, on loopback."""

import json
import os
import pickle
import signal
import subprocess
import sys

import dask.dataframe as dd
import large
import polars as pl
import pytest
from distributed import Client, LocalCluster

import slopewise as sw
from slopewise.cli.options import Output
from slopewise.cli.session import Destination
from slopewise.sources import cluster


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local, Client(local) as own:
        yield own


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    frames = large.parts([0, 7, 4_100, 4_100, 8_950, large.N])
    return large.write_folder(tmp_path_factory.mktemp("cluster") / "parts", frames)


@pytest.mark.parametrize("analysis", [large.resamples, large.clusters, large.diagnostics])
def test_workers_give_the_answer_in_memory(analysis, client, folder):
    large.assert_same(dict(analysis(dd.read_parquet(folder))), large.in_memory(analysis))


def test_both_workers_read_and_neither_rows_nor_data_travel(client, monkeypatch):
    sizes, computed, shipped = [], cluster._computed, cluster.shipped

    def measured(function):
        def call(*arguments):
            sizes.append(len(pickle.dumps(found := function(*arguments))))
            return found

        return call

    data = dd.from_pandas(pl.concat([large.table()] * 8).to_pandas(), npartitions=4)
    data = data[["y", "x", "z", "g", "site"]].persist()
    monkeypatch.setattr(cluster, "_computed", measured(computed))
    monkeypatch.setattr(cluster, "shipped", measured(shipped))
    sw.ols(large.FORMULA, data, cluster="site").anova()
    sw.ols(large.FORMULA, data).bootstrap(reps=99, seed=1)
    assert sum(size > 40_000 for size in sizes) == 2  # the first rows, which show the types
    assert max(sizes) < 120_000
    assert all(client.run(lambda: "slopewise.design.stores" in sys.modules).values())


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "slopewise", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_the_command_uses_a_scheduler(kind, client, folder, tmp_path):
    data, address = folder, client.scheduler.address
    if kind == "csv":
        large.table().write_csv(data := tmp_path / "all.csv")
    done = command("fit", data, "won ~ x + g", "--scheduler", address, "--format", "json")
    found = pl.DataFrame(json.loads(done.stdout)["coefficients"]).drop("df")
    large.assert_same({"": found}, {"": sw.logit("won ~ x + g", large.table()).tidy().drop("df")})


def test_the_command_streams_predictions_to_a_file(client, folder, tmp_path):
    expected = sw.ols(large.FORMULA, large.table()).predict(interval="mean")
    for name, flags in [
        ("out.parquet", ["--scheduler", client.scheduler.address]),
        ("out.csv", ["--stream"]),
    ]:
        assert (
            command("predict", folder, large.FORMULA, *flags, "-o", tmp_path / name).returncode == 0
        )
        found = (pl.read_csv if name.endswith("csv") else pl.read_parquet)(tmp_path / name)
        assert found["row"].to_list() == list(range(large.N))
        large.assert_same({"": found.drop("row")}, {"": expected})
    for target in ("part-0.parquet", "new.parquet"):
        assert command("predict", folder, large.FORMULA, "-o", folder / target).returncode == 2


def test_an_output_may_not_join_its_input(folder):
    for data, name in [(folder / "*.parquet", "new.parquet"), (folder, "new.pq")]:
        with pytest.raises(sw.SlopewiseError, match="part of the data"):
            Destination.of(Output(format="parquet", output=folder / name), str(data))
    assert Destination.of(Output(format=None, output=folder / "new.parquet"), f"{folder}/part-*")


def test_a_reader_may_stop_early(folder):
    arguments = ["predict", str(folder), "y ~ z", "--stream", "--format", "csv"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "slopewise", *arguments], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_scheduler_without_workers_is_refused(monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE", 1)
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=quiet) as idle,
        pytest.raises(sw.SlopewiseError, match="has no workers"),
    ):
        cluster.connect(idle.scheduler_address)


def test_a_worker_that_is_killed_part_way_changes_nothing(client, folder, tmp_path):
    armed = tmp_path / "armed"

    def die_once(partition):
        if (partition["g"] == "b-late").any():
            try:
                armed.unlink()
            except FileNotFoundError:
                return partition
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    data = dd.read_parquet(folder)
    data = data.map_partitions(die_once, meta=data._meta)
    model, before = sw.ols(large.FORMULA, data), set(client.run(os.getpid).values())
    armed.touch()
    found = {"draws": model.bootstrap("wild", reps=200, seed=3), "fit": model.tidy()}
    assert not armed.exists()
    assert before - set(client.run(os.getpid).values())
    expected = (
        large.in_memory(large.resamples)["wild draws"],
        large.in_memory(large.fits)["default"],
    )
    large.assert_same(found, dict(zip(found, expected)))
