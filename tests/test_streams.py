import itertools

import numpy as np
import pytest
from scipy import stats

from slopewise.numerics import streams

REPLICATES = np.arange(3000)


def test_the_mixer_is_splitmix64():
    gamma = 0x9E3779B97F4A7C15
    words = [int(streams._mix(np.uint64(gamma * k % 2**64))) for k in (1, 2, 3)]
    assert words == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@pytest.mark.parametrize("units", [2, 7, 157, 4096, 9001])
def test_counts_are_multinomial(units):
    counts = streams.unit_counts(1, REPLICATES[:600], units, units)
    assert (counts.sum(axis=1) == units).all()
    assert stats.chisquare(counts.sum(axis=0)).pvalue > 1e-3
    expected = stats.binom.pmf([0, 1, 2], units, 1 / units)
    seen = [(counts == k).mean() for k in range(3)]
    assert seen == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(counts.size / 2))


def test_block_totals_vary_as_a_multinomial():
    totals = np.array(list(map(streams.BlockTotals(5, REPLICATES, 10_000, 10_000), range(3))))
    assert totals[0].var() == pytest.approx(10_000 * 0.4096 * 0.5904, rel=0.1)


def test_a_replicate_does_not_depend_on_its_batch():
    whole = streams.unit_counts(3, np.arange(200), 9001, 9001)
    some = np.array([5, 63, 64, 199])
    assert np.array_equal(streams.unit_counts(3, some, 9001, 9001), whole[some])
    assert not np.array_equal(streams.unit_counts(4, some, 9001, 9001), whole[some])


def test_every_order_is_equally_likely_within_strata():
    out = np.empty((24_000, 7))
    streams.fill_shuffles(out, 2, np.arange(len(out)), np.arange(7.0), np.array([4, 7]))
    orders, counts = np.unique(out, axis=0, return_counts=True)
    expected = itertools.product(
        itertools.permutations(range(4)), itertools.permutations((4, 5, 6))
    )
    assert {tuple(order) for order in orders} == {a + b for a, b in expected}
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(("webb", "points"), [(False, 2), (True, 6)])
def test_wild_weights_are_standard_and_unrelated(webb, points):
    out = np.empty((len(REPLICATES), 131))
    streams.fill_multipliers(out, 9, REPLICATES, 0, np.ones(131), webb)
    assert len(np.unique(out)) == points
    assert np.abs(out.T @ out / len(out) - np.eye(131)).max() < 0.09
    assert abs(out.mean()) < 0.006


def test_indices_stay_uniform_when_many_words_are_rejected():
    size, picks = 3 * 2**30, np.empty(60_001, np.uint32)
    streams._fill_indices(picks, 60_000, np.uint64(7), size, False)
    assert stats.chisquare(np.bincount(picks[:60_000] % 3)).pvalue > 1e-3
