import base64
import html
import re
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from made_up import table
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import slopewise as sw
from slopewise.cli import app
from slopewise.numerics.smoothing import smooth
from slopewise.plots import residuals

HOSTILE = [
    "<script>alert(1)</script>",
    r"$\frac{1}{0$ 50% & _x_ #",
    "=cmd|' /C'!A0",
    "\x1b[31mred\u202e",
    r"\input{x}[a](b)",
    "体重 Ωж",
]
SECTIONS = [
    "How far to trust it",
    "The picture",
    "Coefficients",
    "Theory and simulation",
    "Conditions",
    "Influential rows",
    "Suggested remedies",
    "Analysis of variance",
    "Scope of the conclusions",
    "Methods",
]


@pytest.fixture(scope="module")
def hostile():
    data = table(90)
    frame = {HOSTILE[1]: data["y"], HOSTILE[0]: data["x"], HOSTILE[2]: np.resize(HOSTILE, 90)}
    return sw.ols(f"`{HOSTILE[1]}` ~ `{HOSTILE[0]}` + `{HOSTILE[2]}`", frame)


@pytest.fixture(scope="module")
def wide():
    random = np.random.default_rng(0)
    names = [f"a_rather_long_name_for_the_measurement_number_{k}" for k in range(50)]
    return sw.ols("y ~ .", dict(zip(["y", *names], random.normal(size=(51, 300)))))


def test_the_answer_comes_first_and_the_seed_fixes_the_page(tmp_path):
    model = sw.ols("food ~ income", sw.datasets.engel())
    page = model.report(tmp_path / "a.html", seed=1).read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == SECTIONS
    assert page.index("goes with a mean food") < page.index("<h2>")
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert model.report(tmp_path / "a.html", seed=1).read_text() == page


def test_a_clean_fit_gets_a_short_report(tmp_path):
    page = (
        sw.ols("y ~ x", sw.patterns.generate("linear", seed=1))
        .report(tmp_path / "r.md", seed=1)
        .read_text()
    )
    assert "Nothing found that would change the answer" in page
    assert "Suggested remedies" not in page
    for name in re.findall(r"\]\((.*?)\)", page):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("fit", [sw.ols, sw.logit, sw.lad])
def test_the_stated_command_gives_the_same_report(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(table(120)).write_csv("my data.csv")
    model = fit(
        f"{'event' if fit is sw.logit else 'y'} ~ x + g",
        "my data.csv",
        cluster="cluster",
        level=0.9,
    )
    page = model.report("r.html", reps=199, random_sample=False, units={"x": "m"}).read_text()
    (tmp_path / "r.html").unlink()
    command = html.unescape(re.search("<code>(slopewise report.*?)</code>", page)[1])
    assert CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False).exit_code == 0
    assert (tmp_path / "r.html").read_text() == page


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ 0 + g",
        "y ~ g * cluster",
        "y ~ x + I(2 * x)",
        "I(2 * x) ~ x",
        "y ~ bs(x, df=5) + g",
        "log(w) ~ x * weight",
        "event ~ I(x > 0)",
    ],
)
@pytest.mark.parametrize("n", [12, 80])
def test_unusual_models_get_a_report(formula, n):
    from slopewise.diagnostics.findings import Study
    from slopewise.document import terminal
    from slopewise.report.full import full_report

    model = sw.ols(formula, table(n, clusters=4))
    text = terminal.render(full_report(model.estimates, (), Study(), 199, 1, "r.html").document)
    assert "Methods" in text
    assert not re.search(r"\bnan\b", text)


def test_many_rows_make_a_small_page(tmp_path):
    page = sw.ols("y ~ x", sw.patterns.generate("fan", n=300_000, seed=1)).report(
        tmp_path / "r.html", reps=199
    )
    assert page.stat().st_size < 1_000_000
    assert "a fixed random 3,000 of 300,000 rows" in page.read_text()


def test_names_stay_text_in_a_page_and_its_pictures(hostile, tmp_path):
    page = hostile.report(tmp_path / "r.html", reps=199).read_text()
    assert "<script" not in page + hostile.to_html()
    assert "\x1b" not in page + str(hostile) + str(hostile.check())
    pictures = [base64.b64decode(data) for data in re.findall('base64,(.*?)"', page)]
    words = "".join("".join(ElementTree.fromstring(picture).itertext()) for picture in pictures)
    assert HOSTILE[1] in words
    assert HOSTILE[0] in words


def test_names_stay_text_in_markdown(hostile):
    from markdown_it import MarkdownIt

    page = MarkdownIt("commonmark").enable("table").render(hostile.to_markdown())
    assert set(re.findall(r"<(\w+)", page)) <= {
        "h3",
        "p",
        "pre",
        "code",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "ul",
        "li",
    }
    assert f"{HOSTILE[2]}[T.{HOSTILE[4]}]" in html.unescape(page)


def test_notebook_styles_are_scoped(hostile):
    styles = re.search("<style>(.*)</style>", hostile.to_html(), re.S)[1]
    selectors = [s.strip() for rule in re.findall(r"([^{}]+)\{", styles) for s in rule.split(",")]
    assert all(selector.startswith(".slopewise") for selector in selectors)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.filterwarnings("ignore:Glyph")
def test_latex_compiles(hostile, tmp_path):
    target = hostile.report(tmp_path / "my report_1.tex", reps=199)
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", target.name],
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-1500:]


def test_the_page_in_a_browser(hostile, wide, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page, trouble = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
        for model in (hostile, wide):
            page.goto(model.report(tmp_path / "r.html", reps=199).as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.alt)")
            for width in (1280, 360):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not trouble


def test_a_report_never_replaces_its_data_or_half_replaces_a_file(tmp_path, monkeypatch):
    source = tmp_path / "data.md"
    pl.DataFrame(table()).write_csv(source)
    (tmp_path / "link.html").symlink_to(source)
    model, before = sw.ols("y ~ x", source), source.read_bytes()
    for name, reason in [
        ("data.md", "input file"),
        ("link.html", "input file"),
        ("r.pdf", ".html"),
        ("no/r.html", "folder"),
    ]:
        with pytest.raises(sw.SlopewiseError, match=reason):
            model.report(tmp_path / name)
    assert source.read_bytes() == before

    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "old.html").write_text("old")
    monkeypatch.setattr("pathlib.Path.write_bytes", fill_the_disk)
    with pytest.raises(sw.SlopewiseError, match="No space"):
        model.report(tmp_path / "old.html", reps=99)
    assert (tmp_path / "old.html").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3


def test_a_refit_that_mends_nothing_is_not_suggested(tmp_path):
    random = np.random.default_rng(0)
    x, noisy = random.uniform(0, 1, 600), np.arange(600) % 2
    y = 10 + x + 0.5 * noisy + np.where(noisy, 1.0, 0.15) * random.normal(size=600)
    model = sw.ols("y ~ x + noisy", {"y": y, "x": x, "noisy": noisy})
    assert "equal_variance" in model.check().serious
    assert model.boxcox().rounded != 1
    assert "Suggested remedies" not in model.report(tmp_path / "r.html", reps=199).read_text()


def test_the_spread_band_stays_even_beside_a_gap():
    errors = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        x = np.r_[random.normal(size=150), 15 + random.normal(size=150)]
        model = sw.ols("y ~ x", {"x": x, "y": x + random.normal(size=300)})
        band = residuals.against_fitted(model.estimates).panels[0].marks[0]
        errors.append(np.abs(np.r_[band.high - 2, band.low + 2]).max())
    assert np.mean(errors) < 0.55


def test_a_smoother_keeps_a_line_straight_and_follows_a_clear_curve():
    random = np.random.default_rng(0)
    x = random.lognormal(size=80)
    noise = random.normal(size=80)
    grid, plain = smooth(x, noise)
    assert smooth(x, noise + 3 * x)[1] == pytest.approx(plain + 3 * grid, abs=1e-6)
    x = random.uniform(-1, 1, 400)
    grid, curve = smooth(x, x * x + 0.1 * random.normal(size=400))
    assert curve == pytest.approx(grid * grid, abs=0.1)


def test_a_model_with_a_time_order_shows_its_residuals_in_that_order(tmp_path):
    data = table(50) | {"t": np.arange(50)[::-1]}
    model = sw.ols("y ~ x", data, time="t")
    axes = model.plot("predictors").axes[-1]
    assert axes.get_xlabel() == "t"
    assert axes.lines[1].get_ydata() == pytest.approx(model.augment()["residual"].to_numpy()[::-1])
    model.report(tmp_path / "r.md", reps=99, seed=1)
    assert "Residuals in time order" in (tmp_path / "r.md").read_text()


def test_the_response_plot_of_a_logit_shows_observed_shares():
    data = table(300)
    data["event"] = data["y"] > np.median(data["y"])
    dots = sw.logit("event ~ x + g", data).plot("response").axes[1].lines[0]
    assert dots.get_xdata() == pytest.approx([data["event"][data["g"] == k].mean() for k in "abc"])


@pytest.mark.filterwarnings("error::UserWarning:matplotlib")
@pytest.mark.parametrize(("hours", "shown"), [(1, "May"), (100, "Jul"), (9_000, "2000")])
def test_dates_are_drawn_as_dates(hours, shown):
    data = table(40)
    data["day"] = np.datetime64("1973-05-01T00") + np.arange(40) * hours
    figure = sw.ols("y ~ day", data).plot("fit")
    figure.draw_without_rendering()
    axis = figure.axes[0].xaxis
    assert shown in " ".join(t.get_text() for t in [*axis.get_ticklabels(), axis.offsetText])
