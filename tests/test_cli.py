import csv
import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys

import polars as pl
import pytest
from made_up import table
from typer.main import get_command
from typer.testing import CliRunner

import slopewise as sw
from slopewise.cli import app

COMMAND = [sys.executable, "-m", "slopewise"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    frame = pl.DataFrame(table(80)).with_columns(
        won=pl.when(pl.col("event") == 1).then(pl.lit("yes")).otherwise(pl.lit("no"))
    )
    frame.write_csv("data.csv")
    return frame


def run(*arguments, **options):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False, **options)


@pytest.mark.parametrize("command", get_command(app).commands)
def test_each_example_in_the_help_runs_in_every_format(command):
    example = shlex.split(re.search(r"Example:\s+slopewise (.*)", run(command, "--help").stdout)[1])
    done = run(*example)
    assert done.exit_code == 0
    if command != "report":
        assert 0 < max(map(len, done.stdout.splitlines())) <= 80
        assert "notices" in json.loads(
            run(*example, "--format", "json").stdout, parse_constant=pytest.fail
        )
        assert len(list(csv.reader(io.StringIO(run(*example, "--format", "csv").stdout)))) > 1
        assert run(*example, "--format", "md").stdout.startswith("###")


def test_json_has_full_precision_and_null_for_an_aliased_term(data):
    done = run("fit", "-", "y ~ x + I(2 * x)", "--format", "json", input=data.write_csv())
    found, model = json.loads(done.stdout), sw.ols("y ~ x + I(2 * x)", data)
    assert list(found) == ["coefficients", "model", "notices"]
    assert found["coefficients"] == model.tidy().to_dicts()
    assert found["model"] == model.glance().to_dicts()[0]
    assert "aliased" in done.stderr


def test_two_labels_pick_a_logistic_fit_and_say_so():
    done = run("fit", "data.csv", "won ~ x")
    assert "logistic" in done.stderr
    assert "won = yes" in done.stdout


def test_predictions_from_a_file_or_from_values(data):
    data.head(2).write_csv("new.csv")
    expected = (
        sw.ols("y ~ x + g", data).predict(data.head(2), interval="mean")["conf_low"].to_list()
    )
    values = [
        word
        for row in data.head(2).to_dicts()
        for key in "xg"
        for word in ("--at", f"{key}={row[key]}")
    ]
    for rows in (["new.csv"], ["--new", "new.csv"], values):
        found = pl.read_csv(
            run("predict", "data.csv", "y ~ x + g", *rows, "--format", "csv").stdout_bytes
        )
        assert found["conf_low"].to_list() == pytest.approx(expected)


def test_strict_exits_with_1_only_for_a_serious_check():
    codes = []
    for kind in ("linear", "curved"):
        sw.patterns.generate(kind, seed=1).write_csv("p.csv")
        codes += [
            run("check", "p.csv", "y ~ x", *strict).exit_code for strict in ([], ["--strict"])
        ]
    assert codes == [0, 0, 0, 1]


def test_csv_output_is_inert_in_a_spreadsheet(data):
    data.rename({"x": "=1+1"}).write_csv("data.csv")
    assert "\n'=1+1," in run("fit", "data.csv", "y ~ `=1+1`", "--format", "csv").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["data.csv", "y ~ wieght"], "Did you mean 'weight'"),
        (["dta.csv", "y ~ x"], "data.csv"),
        (["data.csv", "y ~ x", "-o", "data.csv"], "input file"),
        (["-", "y ~ x", "-o", "data.csv"], "input file"),
        (["data.csv", "y ~ x", "--model", "ols", "--quantile", "0.3"], "--quantile"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(arguments, words, data):
    with open("data.csv") as source:
        done = subprocess.run(
            [*COMMAND, "fit", *arguments], stdin=source, capture_output=True, text=True
        )
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert words in done.stderr
    assert pl.read_csv("data.csv").equals(data)


def test_help_loads_no_numerical_library_and_has_no_colour():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "report", "--help"],
        capture_output=True,
        text=True,
    )
    assert not re.search(r"\b(numpy|polars|scipy)\b", done.stderr)
    assert "\x1b" not in done.stdout
    assert run("--version").stdout == f"slopewise {sw.__version__}\n"
    assert "--install-completion" in run("--help").stdout


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_long_run_shows_progress_and_stops_on_ctrl_c():
    pl.DataFrame(table(50_000)).write_csv("big.csv")
    ours, theirs = os.openpty()
    arguments = ["bootstrap", "big.csv", "y ~ x + w", "--reps", "10000000", "-o", "out.txt"]
    with subprocess.Popen(
        [*COMMAND, *arguments], stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        seen = b""
        while b"pairs bootstrap" not in seen:
            seen += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
    os.close(ours)
    assert not os.path.exists("out.txt")


@pytest.mark.parametrize("kind", ["csv", "md", "html"])
def test_standard_output_is_utf8_in_any_locale(data, kind):
    data.with_columns(pl.col("g").replace({"b": "Zürich", "c": "北京"})).write_csv("data.csv")
    command = [*COMMAND, "fit", "data.csv", "y ~ g"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*command, "--format", kind], env=ascii_only, capture_output=True)
    assert "北京" in done.stdout.decode()


@pytest.mark.parametrize("value", ["60,80", "100,200", "1.5,2,3"])
def test_a_list_after_at_is_not_taken_for_one_number(value):
    with pytest.raises(sw.SlopewiseError, match="repeat the option"):
        run("predict", "data.csv", "y ~ x", "--at", f"x={value}")


def test_at_takes_the_decimal_comma_of_its_file(data):
    data.write_csv("data.csv", separator=";", decimal_comma=True)
    found = run("predict", "data.csv", "y ~ x", "--at", "x=0,5", "--format", "json").stdout
    expected = sw.ols("y ~ x", data).predict({"x": 0.5})["estimate"][0]
    assert json.loads(found)["results"][0]["estimate"] == pytest.approx(expected)
