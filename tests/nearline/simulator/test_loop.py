import numpy as np
import pytest

from nearline.simulator import Shop
from nearline.simulator.loop import play
from stream.duration import MINUTE
from trainers.settings import BanditSettings

RANDOM = BanditSettings(policy="uniform")
SHOPS = {
    "new_item": Shop(users=400, items=200, days=2),
    "new_user": Shop(users=400, items=100, days=2, visits_per_day=12),
}


@pytest.mark.parametrize("kind", SHOPS)
def test_the_default_policy_loses_fewer_clicks_than_random_picks_in_the_same_shop(kind):
    ours, random = ([*play(SHOPS[kind], kind, each)] for each in (BanditSettings(), RANDOM))
    assert all(np.array_equal(a.chances, b.chances) for a, b in zip(ours, random, strict=True))
    assert sum(day.regret.sum() for day in ours) < 0.9 * sum(day.regret.sum() for day in random)
    assert random[0].propensity == pytest.approx(1 / len(random[0].items))


def test_nothing_is_learned_before_the_wait_has_ended_and_then_it_is():
    shop = Shop(users=5000, items=200, days=1)
    [day] = play(shop, "new_item", BanditSettings(policy="greedy"))
    waited = day.ts - day.ts[0]
    assert day.propensity[waited <= 10 * MINUTE] == pytest.approx(1 / len(day.items))
    assert day.propensity[waited > 120 * MINUTE].mean() > 0.9


def test_arms_arrive_and_leave():
    first, *_, last = play(Shop(users=20, items=400, days=3), "new_item", RANDOM)
    assert {*first.items} - {*last.items} and {*last.items} - {*first.items}
