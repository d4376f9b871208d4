import numpy as np
import pandas as pd
import pytest
from made_up import table

import slopewise as sw


def giants():
    random = np.random.default_rng(1)
    x = np.r_[random.normal(size=45), random.normal(-7, 0.05, 4)]
    y = np.r_[x[:45] + random.normal(size=45), random.normal(4, 0.2, 4)]
    return pd.DataFrame(
        {"x": x, "y": y, "name": [f"star {k}" for k in range(49)]}, index=range(100, 149)
    )


def test_rows_that_mask_each_other_are_found_together():
    result = sw.ols("y ~ x", giants()).influence(label="name")
    found = result.tidy()
    assert found["cooks_distance"].max() < 0.5
    assert sorted(found[found["kind"] == "influential"]["row"]) == [145, 146, 147, 148]
    assert "star 45" in str(result)
    assert result.group.conclusion_changed


def test_the_three_kinds_are_told_apart():
    data = sw.patterns.generate("linear", n=200, seed=3).to_pandas()
    data.loc[0], data.loc[1], data.loc[2] = (5, 12), (25, 14.5), (-14, 12)
    found = sw.ols("y ~ x", data).influence().tidy().set_index("row")["kind"]
    assert (found[1], found[2]) == ("high_leverage", "influential")
    alone = sw.ols("y ~ x", data.drop([1, 2])).influence().tidy()
    assert alone[["row", "kind"]].to_numpy().tolist() == [[0, "outlier"]]


def test_clean_data_have_almost_no_unusual_rows():
    models = [
        sw.ols("y ~ x", sw.patterns.generate("linear", n=200, seed=seed)) for seed in range(20)
    ]
    assert sum(len(model.influence().tidy()) for model in models) <= 4


@pytest.mark.parametrize("fit", [sw.ols, sw.logit, sw.lad])
def test_each_flip_is_confirmed_by_a_plain_refit(fit):
    model = fit(f"{'event' if fit is sw.logit else 'y'} ~ x + w + weight", table(120))
    flips, before = model.influence().flips(), {r["term"]: r for r in model.tidy().to_dicts()}
    assert len(flips)
    for flip in flips.to_dicts():
        old = before[flip["term"]]
        new = next(
            r for r in model.without(flip["rows"]).tidy().to_dicts() if r["term"] == flip["term"]
        )
        assert new["estimate"] == pytest.approx(flip["estimate_without"])
        if flip["change"] == "sign":
            assert new["estimate"] * old["estimate"] < 0
        else:
            assert (new["p_value"] < 0.05) != (old["p_value"] < 0.05)


def test_rows_can_be_chosen_in_every_way():
    data = giants()
    model, expected = sw.ols("y ~ x", data), sw.ols("y ~ x", data.iloc[:45]).params
    ways = [
        "x < -5",
        [145, 146, 147, 148],
        data["x"] < -5,
        (data["x"] < -5).iloc[::-1],
        (data["x"] < -5).to_numpy(),
    ]
    for rows in ways:
        assert model.without(rows).params == pytest.approx(expected)
    assert model.without(
        [f"star {k}" for k in range(45, 49)], label="name"
    ).params == pytest.approx(expected)
    assert model.without([145, 146]).without([147, 148]).params == pytest.approx(expected)
    assert list(model.with_and_without("x < -5")["estimate_without"]) == pytest.approx(
        list(expected.values())
    )
    assert model.glance()["n"][0] == 49
    with pytest.raises(sw.SlopewiseError, match="no row '3'"):
        model.without([3])


def test_losing_the_reference_level_voids_the_comparisons_with_it():
    found = sw.ols("y ~ x + g", table(60)).with_and_without('g == "a"').tidy()
    assert found["estimate_without"].is_null().to_list() == [True, False, True, True]


def test_the_four_giants(shared_data):
    model = sw.ols("log_light ~ log_temp", shared_data / "stars_cyg.csv")
    group = model.influence().group
    assert group.names == [12, 21, 31, 35]
    assert list(group["estimate_without"]) == pytest.approx([-4.05652365779593, 2.04665739203279])
    assert model.without("log_temp <= 4").params["log_temp"] == pytest.approx(2.80283743962086)
    assert "influence" in model.check().serious


def test_rows_that_sway_a_small_fit_are_listed_without_being_extreme():
    data = sw.patterns.generate("linear", n=40, seed=2).to_pandas()
    data["y"] -= 0.35 * data["x"]
    data.loc[0], data.loc[1] = (13, 0.9), (12.5, 1.0)
    model = sw.ols("y ~ x", data)
    found = model.influence().tidy()
    assert found["p_bonferroni"].min() > 0.05
    assert sorted(found[found["kind"] == "influential"]["row"]) == [0, 1]
    assert model.check()["verdict"][5] == "minor"


def test_r_row_names_can_label_rows(tmp_path):
    giants().set_index("name").rename_axis("").to_csv(tmp_path / "stars.csv")
    model = sw.ols("y ~ .", tmp_path / "stars.csv")
    assert list(model.params) == ["Intercept", "x"]
    assert "star 45" in str(model.influence(label="row_name"))


def test_the_main_cloud_and_an_outlying_group_get_their_own_lines():
    random = np.random.default_rng(0)
    x = np.r_[random.normal(size=90), random.normal(7, 0.6, 10)]
    y = np.where(np.arange(100) < 90, x, 2 - x) + 0.3 * random.normal(size=100)
    ax = sw.ols("y ~ x", {"x": x, "y": y}).influence().group.plot().axes[0]
    drawn = [np.polyfit(*line.get_data(), 1) for line in ax.lines[2:]]
    expected = [np.polyfit(x[rows], y[rows], 1) for rows in (np.s_[:], np.s_[:90], np.s_[90:])]
    assert np.array(drawn) == pytest.approx(np.array(expected))
