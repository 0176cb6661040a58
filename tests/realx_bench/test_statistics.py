import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from mmagent.realx_bench.statistics import paired, proportion


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_independent_items_get_wilsons_interval(outcomes):
    expected = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    assert proportion([(right, 1) for right in outcomes])[1] == pytest.approx(tuple(expected), abs=1e-9)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.floats(-1, 1)), min_size=1))
def test_a_difference_lies_in_its_interval_and_is_symmetric(changes):
    found, mirrored = paired(changes), paired([(key, -change) for key, change in changes])
    assert -1 <= found.interval[0] <= found.difference <= found.interval[1] <= 1
    assert found.interval[0] < found.interval[1]
    assert mirrored.interval == pytest.approx((-found.interval[1], -found.interval[0]))


def test_a_paired_interval_is_bonett_and_prices():
    up, down, n = 13 / 102, 5 / 102, 102
    margin = 1.959964 * ((up + down - (up - down) ** 2) / n) ** 0.5
    found = paired(list(enumerate([1] * 12 + [-1] * 4 + [0] * 84)))
    assert found.interval == pytest.approx((up - down - margin, up - down + margin))


@pytest.mark.parametrize(("items", "samples"), [(20, 1), (30, 4), (100, 8)])
def test_intervals_cover_the_truth_when_items_differ_in_difficulty(items, samples):
    chance, trials = random.Random(0), 600
    accuracy_covered = difference_covered = 0
    for _ in range(trials):
        eases = [chance.betavariate(0.3, 0.7) for _ in range(items)]
        before, after = (
            [sum(chance.random() < ease + lift * (1 - ease) for _ in range(samples)) for ease in eases]
            for lift in (0, 0.2)
        )
        low, high = proportion([(right, samples) for right in before])[1]
        accuracy_covered += low <= 0.3 <= high
        low, high = paired([(n, (after[n] - before[n]) / samples) for n in range(items)]).interval
        difference_covered += low <= 0.14 <= high
    assert 0.925 < accuracy_covered / trials < 0.99
    assert 0.925 < difference_covered / trials < 0.995
