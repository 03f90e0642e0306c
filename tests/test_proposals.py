"""What the samplers share: Student's t, and the rule for searching again."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from support import assert_mean

from bpinn_cli.papers.common.searches import Searched, Standings
from bpinn_cli.samplers.base import Random
from bpinn_cli.samplers.student import Student


def test_students_draws_and_density_are_scipys():
    law = Student(3, 12.0)
    draws = law.draw(20_000, Random(0))
    expected = stats.multivariate_t(np.zeros(3), df=12).logpdf(draws[:9])
    np.testing.assert_allclose(law.log_density(draws[:9].square().sum(1)), expected)
    assert_mean(draws.square().sum(1)[None], 3 * 12 / 10)


@dataclass(frozen=True)
class Found(Searched):
    value: float

    @property
    def score(self):
        return self.value


def standings(*scores, searches=1):
    return Standings([Found(score, searches=searches) for score in scores], lag=0.5, gulf=2.5)


def test_only_chains_that_lag_search_again_and_only_lost_ones_are_a_doubt():
    assert standings(0, 0.2, 1, 9).searching(1, 12) == [2, 3]
    assert standings(0, 0.2, 1, 9).searching(2, 12) == [0, 1, 2, 3]
    assert standings(0, 0.2, 1, 9, searches=12).searching(1, 12) == []
    assert "1 of 4" in standings(0, 0.2, 1, 9).doubts(12)[0][1]
    assert not standings(0, 0.2, 1, 2).doubts(12)


def test_searches_end_early_and_in_doubt_when_no_chain_repeats_the_best():
    assert standings(0, 5, 7, 9, searches=3).searching(1, 12) == [1, 2, 3]
    hopeless = standings(0, 5, 7, 9, searches=4)
    assert hopeless.searching(1, 12) == [] and hopeless.doubts(12)
    assert standings(0, 30, 70, 90, searches=2).searching(1, 12) == []
    assert standings(0, 1, 7, 9, searches=4).searching(1, 12) == [1, 2, 3]


def test_a_lone_chain_keeps_the_better_of_two_searches():
    finds = standings(0, 9).searched([1], lambda old, random: Found(-random.key[-1]), Random(0))
    assert [(own.score, own.searches) for own in finds] == [(0, 1), (-1, 3)]
