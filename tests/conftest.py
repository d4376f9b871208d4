from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import slopewise as sw

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=3000)
settings.load_profile("quick")


@pytest.fixture
def in_pieces(monkeypatch):
    """Makes a table that is streamed in pieces of so many rows."""

    def make(data, rows):
        monkeypatch.setattr("slopewise.sources.lazy.piece_rows", lambda width: 4 * rows)
        return sw.read(pl.LazyFrame(data), stream=True)

    return make


@pytest.fixture(scope="session")
def shared_data():
    """Reference data that may not be redistributed, kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data folder ../shared/data is absent")
    return folder
