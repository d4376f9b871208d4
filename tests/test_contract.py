"""Every method works for every estimator or says why not, and every result can show itself."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from calls import CALLS
from made_up import table
from matplotlib.figure import Figure
from rich.cells import cell_len

import slopewise as sw
from slopewise.result import Result

DOES_NOT_APPLY = {
    "ols": {"odds_ratios"},
    "logit": {"variance_function", "reweighted", "predict individual", "boxcox"},
    "lad": {"odds_ratios", "predict individual", "boxcox"},
}
NO_PICTURE = {"test", "anova", "explain"}
PLOTS = (
    "fit coefficients diagnostics residuals predictors scale_location histogram qq calibration "
    "added_variable partial_residual response pairs influence spread lineup"
)
NO_PLOT = {
    "ols": {"calibration"},
    "lad": {"calibration"},
    "logit": {"scale_location", "histogram", "qq", "spread", "lineup"},
}


def fitted(name, **roles):
    return getattr(sw, name)(
        f"{'event' if name == 'logit' else 'y'} ~ x + g", pd.DataFrame(table(150)), **roles
    )


def test_the_table_of_calls_is_complete():
    public = {name for name, value in vars(sw.Model).items() if callable(value) and name[0] != "_"}
    assert public - set(CALLS) == {"describe", "records", "plot", "report"}


@pytest.mark.parametrize(
    "roles", [{}, {"cluster": "cluster", "weights": "weight"}], ids=["plain", "clustered"]
)
@pytest.mark.parametrize("name", DOES_NOT_APPLY)
def test_every_method(name, roles, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    model = fitted(name, **roles)
    before = str(model)
    for method, call in CALLS.items():
        if method in DOES_NOT_APPLY[name]:
            with pytest.raises(sw.SlopewiseError, match="Use "):
                call(model)
            continue
        result = call(model)
        if isinstance(result, Result | sw.Model):
            assert isinstance(result.tidy(), pd.DataFrame), method
            assert max(map(cell_len, str(result).splitlines())) <= 80, method
            assert "nan" not in str(result).lower().split(), method
            assert all([result.to_markdown(), result.to_latex(), result.to_html()]), method
            assert str(pickle.loads(pickle.dumps(result))) == str(result), method
            if method not in NO_PICTURE and not roles:
                assert result.plot().axes, method
        else:
            assert len(result), method
    assert str(model) == before


@pytest.mark.parametrize("name", DOES_NOT_APPLY)
def test_every_plot(name):
    model, settings = fitted(name), dict(mpl.rcParams)
    for kind in PLOTS.split():
        if kind in NO_PLOT[name]:
            with pytest.raises(sw.SlopewiseError):
                model.plot(kind)
        else:
            assert model.plot(kind).axes[0].has_data(), kind
    ax = Figure().subplots()
    assert model.plot("residuals", ax=ax) is ax.figure
    assert dict(mpl.rcParams) == settings


def test_a_line_up_hides_the_real_residuals_at_its_answer():
    model = fitted("ols")
    figure = model.plot("lineup", seed=4)
    shown = figure.axes[figure.answer - 1].lines[1].get_ydata()
    assert shown == pytest.approx(model.augment()["residual"].to_numpy())


def test_threads_get_equal_results_and_global_state_is_left_alone():
    model = sw.ols("y ~ x + g", table(20_000))
    model.bootstrap(reps=99)

    def state():
        threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return threads, np.random.get_state()[1].tolist(), list(warnings.filters)  # noqa: NPY002

    before = state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: model.bootstrap(reps=400, seed=1).tidy(), range(4)))
    assert all(result.equals(results[0]) for result in results)
    assert state() == before


def test_fits_on_other_threads_leave_blas_as_it_was_and_free_to_change():
    def limits():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    data, before = table(100_000), limits()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: sw.ols("y ~ x + w", data), range(20)))
        assert limits() == before
        with threadpoolctl.threadpool_limits(1):
            assert limits() == {1}


def test_pandas_arrow_and_dask_are_not_needed(tmp_path):
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None, dask=None);"
        "import slopewise as sw;"
        "m = sw.ols('food ~ income', sw.datasets.path('engel')); str(m);"
        "assert not {'numba', 'matplotlib', 'scipy.stats'} & set(sys.modules);"
        "m.report('r.html', reps=99); sw.datasets.penguins().write_parquet('p.parquet');"
        "sw.ols('body_mass_g ~ sex', sw.read('p.parquet', stream=True)).augment().collect()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "r.html").exists()


def test_cluster_names_that_differ_in_case_can_be_kept_apart():
    data = table(120)
    data["id"] = np.array([*"abcdefABCDEF"])[data["cluster"]]
    with pytest.warns(sw.SlopewiseWarning, match='C.id, case="keep"'):
        sw.ols("y ~ x", data, cluster="id")
    apart = sw.ols("y ~ x", data, cluster='C(id, case="keep")')
    assert apart.vcov() == pytest.approx(sw.ols("y ~ x", data, cluster="cluster").vcov())


def test_names_from_statsmodels_point_to_ours():
    with pytest.raises(AttributeError, match=r"no 'conf_int'. Use tidy"):
        sw.ols("food ~ income", sw.datasets.engel()).conf_int()
