"""Odd and broken tables in pieces give the right answer or one clear error."""

import gzip
import io
import itertools
import os
import pickle
import threading

import dask.dataframe as dd
import large
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slopewise as sw
from slopewise.design.design import Design
from slopewise.formula import transforms
from slopewise.numerics import streams
from slopewise.sources import long_text
from slopewise.sources.parquet import ParquetFile

FORMULA = "y ~ x + g"
STREAM = pytest.mark.parametrize("stream", [True, None])


def small():
    return large.table().tail(600).select("y", "x", "g", "w", "site")


def thirds():
    return large.parts([0, 200, 400, 600], small())


def assert_fits_as(data, expected, formula=FORMULA, **options):
    found, wanted = (sw.ols(formula, one, **options) for one in (data, expected))
    large.assert_same({"fit": found.tidy()}, {"fit": wanted.tidy()})
    return found, wanted


@STREAM
def test_types_that_differ_between_files_are_widened(stream, tmp_path):
    frames = thirds()
    frames[0] = frames[0].cast({"w": pl.Int8, "g": pl.Categorical})
    frames[1] = (
        frames[1].with_columns(pl.col("w") + 0.5, site=pl.lit(1)).select(frames[1].columns[::-1])
    )
    frames[2] = frames[2].with_columns(w=pl.when(pl.int_range(200) > 3).then("w"))
    whole = pl.concat(
        [f.select("y", pl.col("w").cast(float), pl.col("g").cast(str)) for f in frames]
    )
    frames.insert(1, frames[0].head(5).with_columns(w=None))
    folder = large.write_folder(tmp_path / "parts", [*frames, pl.DataFrame({"other": []})])
    assert_fits_as(sw.read(folder, stream=stream), whole, "y ~ w + g")


@STREAM
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda f: f.cast({"x": str}),
            r"'x' has the type Float64 in .*part-0.* but String in .*part-10",
        ),
        (
            lambda f: f.with_columns(g=1),
            r"'g' has the type String in .*part-0.* but Int32 in .*part-10",
        ),
        (lambda f: f.drop("x"), r"part-10.parquet' has no column 'x'"),
        (lambda f: f.with_columns(x=np.inf), r"infinite value inf in row 400\."),
    ],
)
def test_files_that_disagree_are_named(spoil, message, stream, tmp_path):
    *good, last = thirds()
    folder = large.write_folder(tmp_path / "parts", [*good, spoil(last)])
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.ols(FORMULA, sw.read(folder, stream=stream))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda f: f.with_columns(x=pl.lit("high")),
            "'x' held numbers in its first rows, but partition 2 has 'high' in row 0",
        ),
        (
            lambda f: f.with_columns(g=1.5),
            "'g' has the type String in partition 0 but Float64 in partition 2",
        ),
    ],
)
def test_partitions_that_disagree_are_named(spoil, message):
    *good, last = thirds()
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.ols(FORMULA, large.dask_frame([*good, spoil(last)]))


def test_a_late_value_that_a_term_cannot_take_is_named():
    data = small().with_columns(small()["x"].fill_null(1).scatter(450, -1.0))
    with pytest.raises(
        sw.SlopewiseError, match="log.x. has no finite value in row 450, where x = -1"
    ):
        sw.ols("y ~ log(x)", large.dask_frame(large.parts([0, 200, 400, 600], data)))


def test_levels_are_judged_on_all_pieces_together(in_pieces):
    g = ["west"] * 100 + ["West", "east"] * 249 + ["gone", "Zed"]
    data = small().with_columns(g=pl.Series(g), x=small()["x"].fill_null(999.0).scatter(598, None))
    found, wanted = assert_fits_as(in_pieces(data, 50), data)
    assert list(found.params)[2:] == ["g[T.West]", "g[T.Zed]"]
    assert found.notices == wanted.notices


def test_a_declared_order_holds_across_partitions():
    data = small().to_pandas()
    data["g"] = data["g"].astype("category").cat.reorder_categories(["c", "b-late", "a"])
    found, _ = assert_fits_as(dd.from_pandas(data, npartitions=3), data)
    assert list(found.params)[2:] == ["g[T.b-late]", "g[T.a]"]


@STREAM
def test_folders_give_columns_and_scratch_files_are_passed_over(stream, tmp_path):
    small().write_parquet(tmp_path / "parts", partition_by="g")
    (tmp_path / "parts" / "_temporary").mkdir()
    (tmp_path / "parts" / "_temporary" / "half.parquet").write_bytes(b"PAR1")
    assert_fits_as(sw.read(tmp_path / "parts", stream=stream), small())


def test_no_file_of_a_folder_is_lost_or_added(tmp_path):
    folder = large.write_folder(tmp_path / "parts", thirds()[:2])
    (folder / "k=2").symlink_to(large.write_folder(tmp_path / "elsewhere", thirds()[2:]))
    large.write_folder(folder / "_temporary", thirds())
    for data in (folder, folder / "**" / "*.parquet", tmp_path / "par*"):
        assert_fits_as(data, small())
    (folder / "part-0.parquet").rename(folder / "0000_0")
    with pytest.raises(sw.SlopewiseError, match="0000_0' holds Parquet too"):
        sw.ols(FORMULA, folder)
    for file in (folder / "part-5.parquet", folder / "k=2" / "part-0.parquet"):
        file.rename(file.with_suffix(""))
    assert_fits_as(folder, small())
    (folder / "gone").symlink_to(tmp_path / "nowhere")
    with pytest.raises(sw.SlopewiseError, match="Cannot read .*gone"):
        sw.ols(FORMULA, folder)


def test_a_file_with_no_values_has_no_say_in_a_type(tmp_path):
    data = small().with_columns(t=pl.duration(seconds="w"))
    frames = large.parts([0, 200, 400, 600], data)
    frames[0] = frames[0].with_columns(g=pl.lit(None, pl.Float64), x=pl.lit(None, pl.String))
    frames[1] = frames[1].cast({"t": pl.Duration("ms")})
    assert_fits_as(large.write_folder(tmp_path / "parts", frames), data[200:], "y ~ x + g + t")


def test_digits_kept_as_text_are_judged_on_all_rows(in_pieces):
    data = small().with_columns(d=(pl.int_range(600) % 9).cast(str), x=pl.col("x").cast(str))
    found, wanted = assert_fits_as(in_pieces(data, 150), data, "y ~ x + d")
    assert found.notices == wanted.notices
    assert_fits_as(large.dask_frame(large.parts([0, 5, 600], data)), data, "y ~ d")


@pytest.mark.parametrize("gaps", [["True", None, "False"], [None]])
def test_true_and_false_may_be_text_in_one_partition(gaps):
    first, second, third = (part.with_columns(b=pl.col("w") > 1) for part in thirds())
    second = second.with_columns(b=pl.Series((gaps * 200)[:200], dtype=pl.String))
    whole = pl.concat([first, second.with_columns(pl.col("b") == "True"), third])
    assert_fits_as(large.dask_frame([first, second, third]), whole, "y ~ b")


def test_a_merged_dask_frame_keeps_one_order():
    rows, extra = small().to_pandas(), pl.DataFrame({"w": range(4), "v": [0, 1, 4, 9]}).to_pandas()
    merged = dd.from_pandas(rows, npartitions=6).merge(dd.from_pandas(extra, npartitions=2))
    assert_fits_as(merged, rows.merge(extra), "y ~ x + v")


def test_a_pass_that_fails_is_ended(in_pieces):
    """Early versions of Polars would wait for it at exit."""
    data = small().with_columns(small()["x"].scatter(300, np.inf))
    with pytest.raises(sw.SlopewiseError, match="row 300") as kept:
        sw.ols("y ~ x", in_pieces(data, 50))
    assert kept.traceback
    assert not any(thread.name.startswith("slopewise-reader") for thread in threading.enumerate())


@pytest.mark.parametrize("rows", [pl.col("x") > 1, [[1, 2]]])
def test_rows_that_are_not_names_are_refused(rows):
    with pytest.raises(sw.SlopewiseError, match="condition as text"):
        sw.ols(FORMULA, small().lazy()).without(rows)


@STREAM
def test_only_the_formula_s_columns_are_computed(stream):
    def explode(_):
        raise AssertionError

    data = small().lazy().with_columns(bad=pl.col("y").map_batches(explode, pl.Float64))
    assert_fits_as(sw.read(data, stream=stream), small())


@pytest.mark.parametrize(
    ("formula", "options", "passes"),
    [
        ("y ~ x + z", {"se": "classical"}, 1),
        ("y ~ x + z + g", {"se": "classical"}, 1),
        ("y ~ x + z", {"se": "HC1"}, 2),
        ("y ~ x + z", {"cluster": "site"}, 2),
    ],
)
def test_a_fit_reads_the_response_only_so_often(formula, options, passes, tmp_path, monkeypatch):
    monkeypatch.setattr("slopewise.fitting.common._SMALL_WORK", 0)
    read, piece = [], ParquetFile.piece

    def counted(self, types, start, stop):
        read.append((self.path.name, "y" in types))
        return piece(self, types, start, stop)

    monkeypatch.setattr(ParquetFile, "piece", counted)
    model = sw.ols(formula, large.source("folder", "even", tmp_path, monkeypatch), **options)
    model.tidy(), model.glance()
    assert read.count(("part-10.parquet", True)) == passes
    if options == {"se": "HC1"}:
        model.with_se("HC2"), read.clear()
        model.bootstrap("wild", reps=2_000, seed=1)
        assert read.count(("part-10.parquet", True)) <= 2


OPENERS = {
    "path": lambda folder: sw.read(folder, stream=True),
    "lazy": lambda folder: sw.read(pl.scan_parquet(folder / "*.parquet"), stream=True),
    "dask": dd.read_parquet,
}


@pytest.mark.parametrize("kind", OPENERS)
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_truncated_file_is_named(kind, when, tmp_path):
    folder = large.write_folder(tmp_path / "parts", thirds())
    data = OPENERS[kind](folder)
    model = sw.ols(FORMULA, data) if when == "after" else None
    os.truncate(folder / "part-5.parquet", 900)
    with pytest.raises(sw.SlopewiseError, match=r"part-5\.parquet"):
        model.check() if model else sw.ols(FORMULA, data)


@pytest.mark.parametrize("kind", OPENERS)
@pytest.mark.parametrize("call", ["bootstrap", "check", "boxcox", "report"])
def test_a_file_that_changes_between_passes_is_named(kind, call, tmp_path):
    folder = large.write_folder(tmp_path / "parts", thirds())
    model = sw.ols(FORMULA, OPENERS[kind](folder))
    changed = thirds()[1]
    changed.with_columns(changed["y"].scatter(77, 20.0)).write_parquet(folder / "part-5.parquet")
    with pytest.raises(sw.SlopewiseError, match=r"part-5\.parquet' changed"):
        getattr(model, call)(*[tmp_path / "report.md"] * (call == "report"))
    assert not (tmp_path / "report.md").exists()


@pytest.mark.parametrize(
    ("scan", "flaw"),
    [
        *itertools.product([pl.scan_parquet, dd.read_parquet], ["cut", "page"]),
        (pl.scan_parquet, "column"),  # in such folders, Dask itself reads it as missing values
    ],
)
def test_a_library_s_complaint_gets_the_file_s_name(scan, flaw, tmp_path):
    for number, frame in enumerate(thirds()):
        frame = frame.drop("x") if (flaw, number) == ("column", 1) else frame
        large.write_folder(tmp_path / f"k={number}", [frame])
    whole = (path := tmp_path / "k=1" / "part-0.parquet").read_bytes()
    path.write_bytes(
        {"cut": whole[:900], "page": b"PAR1" + b"\xff" * 56 + whole[60:]}.get(flaw, whole)
    )
    with pytest.raises(sw.SlopewiseError, match="k=1.part-0"):
        sw.ols(FORMULA, sw.read(scan(tmp_path), stream=True))


@pytest.mark.parametrize("scan", [pl.scan_csv, dd.read_csv])
def test_text_behind_a_lazy_table_is_watched(scan, tmp_path):
    for number, frame in enumerate(thirds()):
        frame.write_csv(tmp_path / f"{number}.csv")
    model = sw.ols(FORMULA, sw.read(scan(str(tmp_path / "*.csv")), stream=True))
    rows = model.augment()
    with pytest.raises(sw.SlopewiseError, match="scan_csv"):
        sw.ols(FORMULA, tmp_path / "*.csv")
    thirds()[1].reverse().write_csv(tmp_path / "1.csv")
    for call in (lambda: model.without("w > 2"), lambda: large.plain(rows)):
        with pytest.raises(
            (sw.SlopewiseError, pl.exceptions.ComputeError), match=r"1\.csv' changed"
        ):
            call()


def test_an_optional_refit_does_not_hide_a_change(tmp_path, monkeypatch):
    folder = large.write_folder(tmp_path / "parts", large.parts(large.CUTS["even"]))
    model, without = sw.ols("y ~ x", sw.read(folder, stream=True)), Design.without

    def removed_first(self, rows):
        (folder / "part-5.parquet").unlink(missing_ok=True)
        return without(self, rows)

    monkeypatch.setattr(Design, "without", removed_first)
    with pytest.raises(sw.SlopewiseError, match=r"part-5\.parquet' went missing"):
        model.influence().trials()


def test_a_query_that_shuffles_is_refused():
    shuffled = small().lazy().map_batches(lambda frame: frame.sample(fraction=1, shuffle=True))
    with pytest.raises(sw.SlopewiseError, match="another order.*Sort it"):
        sw.ols("y ~ x", sw.read(shuffled, stream=True))
    with pytest.raises(sw.SlopewiseError, match="another order"):
        sw.ols("y ~ x", shuffled).without("w > 2")


def test_a_small_table_outlives_its_files(tmp_path):
    small().write_parquet(path := tmp_path / "small.parquet")
    model = sw.ols(FORMULA, path)
    path.unlink()
    assert model.predict().height == 600
    assert model.without([0]).glance()["n"][0] == model.glance()["n"][0] - 1


@pytest.mark.parametrize("kind", ["folder", "csv", "lazy", "dask"])
def test_a_streamed_model_can_be_pickled(kind, tmp_path, monkeypatch):
    model = sw.ols(FORMULA, large.source(kind, "even", tmp_path, monkeypatch), cluster="site")
    model = model.without("z > 9")
    again = pickle.loads(pickle.dumps(model))
    large.assert_same({"": again.with_se("CR1").tidy()}, {"": model.with_se("CR1").tidy()})


def messy_text():
    """Only the later dates show that the day comes first."""
    random = np.random.default_rng(1)
    lines = ["Survey of 2024", "", "Y;When;Remark;Kind;Size", "(kg);;;;(m)"]
    for k in range(400):
        remark = ['"two\nlines; here"', '5" pipe', '"said ""no"""', "café"][k % 4]
        size = "NA" if 100 < k < 180 else f"{random.uniform(1, 9):.2f}".replace(".", ",")
        kind = "NA" if 200 < k < 290 else ["tall", "Short", "short"][k % 3]
        lines += [
            f"{random.normal(k / 99):.3f};{1 + k // 15:02}/03/2024;{remark};{kind};{size}".replace(
                ".", ",", 1
            )
        ]
        lines += [""] * (k % 50 == 7)
    return "\r\n".join([*lines, "Total;;;;", "", "Source: made up"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("size", [700, 3_001])
def test_a_long_file_is_read_as_a_short_one(encoding, size, tmp_path, monkeypatch):
    monkeypatch.setattr(long_text, "PIECE_BYTES", size)
    (path := tmp_path / "messy.csv").write_bytes(messy_text().encode(encoding))
    found, wanted = assert_fits_as(sw.read(path, stream=True), path, "y ~ when + kind + size")
    assert sorted(found.notices) == sorted(wanted.notices)
    rows = wanted.augment()["row"]
    assert large.plain(found.augment())["row"].equals(rows)
    large.assert_same(
        {"": found.without(rows[::50]).tidy()}, {"": wanted.without(rows[::50]).tidy()}
    )


def test_row_names_hold_past_the_first_stretch(tmp_path, monkeypatch):
    monkeypatch.setattr(long_text, "PIECE_BYTES", 2_000)
    data = small().drop_nulls().select("y", "x")
    rows = [f"{k + 1} {y!r} {x!r}" for k, (y, x) in enumerate(data.rows())]
    (path := tmp_path / "r.txt").write_text("\n".join(["y x", *rows, ""]))
    assert_fits_as(sw.read(path, stream=True), data, "y ~ x")


@STREAM
def test_text_that_was_cut_off_is_refused(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(long_text, "PIECE_BYTES", 4_000)
    text = small().write_csv().encode()
    (tmp_path / "cut.csv").write_bytes(text[:-15])
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(text)[:-500])
    for name, cause in [("cut.csv", "row 601, stops after fewer cells"), ("cut.csv.gz", "whole")]:
        with pytest.raises(sw.SlopewiseError, match=f"{name}.*{cause}"):
            sw.ols(FORMULA, sw.read(tmp_path / name, stream=stream))


def test_a_late_word_among_numbers_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(long_text, "PIECE_BYTES", 4_000)
    data = small().cast({"x": str})
    data.with_columns(data["x"].scatter(555, "oops")).write_csv(path := tmp_path / "late.csv")
    with pytest.raises(sw.SlopewiseError, match="'oops' in row 557"):
        sw.ols(FORMULA, sw.read(path, stream=True))


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        (["7", "1,250", "1,5"], "decimal mark '.'"),
        (["7", "", "7%"], r"mixes units \(none and '%'\)"),
        (["7", "$7", "", "€7"], r"mixes units \('\$' and '€'\)"),
    ],
)
def test_pieces_must_write_numbers_alike(runs, message, tmp_path, monkeypatch):
    monkeypatch.setattr(long_text, "PIECE_BYTES", 600)
    rows = [f"{k % 7}\t{cell}\n" for cell in runs for k in range(300)]
    (path := tmp_path / "runs.tsv").write_text("".join(["y\tv\n", *rows]), "utf-8")
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.ols("y ~ v", sw.read(path, stream=True))
    if "decimal" in message:
        assert_fits_as(sw.read(path, stream=True, decimal=","), path, "y ~ v")


def test_predictions_read_each_piece_as_the_fit_did(tmp_path, monkeypatch):
    monkeypatch.setattr(long_text, "PIECE_BYTES", 1_500)
    kinds = ["a", "b"] * 50 + ["NA"] * 200 + ["a"] * 100
    rows = [f"{k % 7},{1 + k // 20:02}/03/2024,{kind}\n" for k, kind in enumerate(kinds)]
    (path := tmp_path / "sorted.csv").write_text("".join(["y,day,kind\n", *rows]))
    found, wanted = assert_fits_as(sw.read(path, stream=True), path, "y ~ day + kind")
    large.assert_same({"": found.predict()}, {"": wanted.predict()})


def test_large_tables_stream_by_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr("slopewise.sources.pieces.HELD_CELLS", 1_500)
    small().write_parquet(tmp_path / "t.parquet")
    small().write_csv(tmp_path / "t.csv")
    for data in (tmp_path / "t.parquet", tmp_path / "t.csv", small().lazy()):
        assert assert_fits_as(data, small())[0].estimates.fit.design.streams
        assert not assert_fits_as(data, small(), "y ~ x")[0].estimates.fit.design.streams
        assert not sw.ols(FORMULA, sw.read(data, stream=False)).estimates.fit.design.streams


@given(
    st.lists(st.lists(st.integers(0, 30) | st.floats(-1e6, 1e6), min_size=1), min_size=1),
    st.integers(1, 7),
)
def test_knots_from_sketches_are_exact_quantiles(pieces, count):
    pieces, shares = [np.array(p, float) for p in pieces], np.arange(1, count + 1) / (count + 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transforms, "_SKETCH", 4)
        sketches = list(map(transforms._sketch, pieces))
    found = transforms._quantiles(lambda step: list(map(step, pieces)), sketches, shares)
    np.testing.assert_allclose(found, np.quantile(np.concatenate(pieces), shares), atol=1e-8)


def test_counts_split_as_a_tree_are_still_multinomial():
    units, replicates = 600 * streams.BLOCK + 5, np.arange(1_500)
    totals = np.array(list(map(streams.BlockTotals(5, replicates, units, units), range(601))))
    assert (totals.sum(axis=0) == units).all()
    for blocks in (1, 256, 300):
        share = blocks * streams.BLOCK / units
        assert totals[:blocks].sum(axis=0).var() == pytest.approx(
            units * share * (1 - share), rel=0.12
        )
    some = replicates[70:75]
    assert np.array_equal(streams.BlockTotals(5, some, units, units)(599), totals[599, some])


@STREAM
def test_parquet_keeps_the_order_of_a_pandas_categorical(stream, tmp_path):
    data = small().to_pandas()
    data["g"] = data["g"].astype("category").cat.reorder_categories(["c", "b-late", "a"])
    data.to_parquet(tmp_path / "t.parquet", row_group_size=100)
    found, _ = assert_fits_as(sw.read(tmp_path / "t.parquet", stream=stream), data)
    assert list(found.params)[2:] == ["g[T.b-late]", "g[T.a]"]


@pytest.mark.parametrize("kind", ["folder", "csv", "lazy", "dask"])
@pytest.mark.parametrize("watched", [True, False])
def test_a_long_pass_shows_a_bar_only_on_a_terminal(kind, watched, tmp_path, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: watched
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr("slopewise.numerics.progress._QUIET_SECONDS", -1)
    sw.ols("y ~ z", large.source(kind, "even", tmp_path, monkeypatch), se="classical")
    assert ("Reading rows" in screen.getvalue()) == watched
