"""Redraws the pictures in the docs. It needs Chromium and the test extra."""

import shutil
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

import slopewise as sw

HERE = Path(__file__).parent

gallery = Figure((9, 4.8), layout="constrained")
for ax, kind in zip(gallery.subplots(2, 3).flat, sw.patterns.KINDS):
    sw.ols("y ~ x", sw.patterns.generate(kind, n=150, seed=1)).plot("residuals", ax=ax)
    ax.set_title(kind, loc="left", fontweight="bold")
gallery.savefig(HERE / "patterns.png", dpi=90)

model = sw.ols("body_mass_g ~ flipper_length_mm + sex", sw.datasets.penguins())
labels = {"body_mass_g": "body mass", "flipper_length_mm": "flipper length"}
units = {"body_mass_g": "g", "flipper_length_mm": "mm"}
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    report = model.report(Path(folder, "report.html"), seed=1, labels=labels, units=units)
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_viewport_size({"width": 920, "height": 1060})
    page.goto(report.as_uri())
    page.screenshot(path=HERE / "report.png")
