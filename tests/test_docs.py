"""Every example in the docs runs, and every link leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from slopewise.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for command in re.findall(r"(?m)(?:^|bin/)slopewise (.*)", code * (language == "sh")):
            assert (
                CliRunner().invoke(app, shlex.split(command), catch_exceptions=False).exit_code == 0
            )
    for target in re.findall(r"\]\((?!https?:)([\w./-]+)", text):
        assert (page.parent / target).exists()


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"(?m)^python3 .*pytest$", PAGES[0].read_text(encoding="utf-8"))
    assert command in (ROOT / ".ci" / "run").read_text()
