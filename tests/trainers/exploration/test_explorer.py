from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from nearline.config import from_plain
from stream.duration import DAY, HOUR, SECOND
from stream.errors import ConfigError
from stream.hashing import NO_KEY, hash_text
from tests.trainers.test_bandits import CONFIG, Outcome, new_posteriors, update
from trainers.exploration.explorer import Explorer, Request
from trainers.exploration.policies import POLICIES
from trainers.exploration.slates import Bandit, Slates

NOW, OLD, UNSEEN = 10 * DAY, 9 * DAY / SECOND, np.nan
DRAWS = 6000


def keys(*names):
    return hash_text(pa.array(names, pa.string()))


@pytest.fixture(scope="module")
def posteriors():
    """Ann likes food, and `b` is the best of the three new items that have been tried."""
    outcomes = [Outcome(0, "old", category=None)]
    for item, category, trials, wins in (
        ("a", "wear", 40, 6),
        ("b", "food", 30, 9),
        ("c", "x", 9, 1),
    ):
        seen = Outcome(NOW - HOUR, item, 2 * NOW, "ann", 2 * NOW, category)
        outcomes += [seen._replace(labels=3 * (n < wins)) for n in range(trials)]
    return update(new_posteriors(), outcomes)


def request(new="abcd", user="ann", user_age=60.0, items="uavbwcxd", scores=None):
    kinds = {"a": "wear", "u": "wear", "b": "food", "x": "food", "w": "toys", "c": "x"}
    return Request(
        NOW,
        int(keys(user)[0]),
        user_age,
        keys(*items),
        np.array([UNSEEN if each in new else OLD for each in items]),
        keys(*map(kinds.get, items)),
        -np.arange(len(items), dtype=float) if scores is None else np.array(scores, float),
    )


def explorer(posteriors, **settings):
    return Explorer(replace(CONFIG.bandit_settings, **settings), posteriors, NOW)


def observe(slates, count, draws=DRAWS):
    """By item and slot: how often it was drawn, and the propensity that came with it."""
    random, (seen, said) = np.random.default_rng(0), np.zeros((2, count, count))
    orders, propensities = map(
        np.array, zip(*(slates.draw(random) for _ in range(draws)), strict=True)
    )
    assert (np.sort(orders) == np.arange(count)).all()
    np.add.at(seen, (orders, np.arange(count)), 1 / draws)
    said[orders, np.arange(count)] = propensities
    assert (said[orders, np.arange(count)] == propensities).all()
    return seen, said


def assert_true_propensities(slates, count):
    seen, said = observe(slates, count)
    assert (np.abs(seen - said) <= 4.5 * np.sqrt(said * (1 - said) / DRAWS) + 2 / DRAWS).all()
    for axis in (0, 1):  # what is missing from 1 was too rare to be drawn
        assert 0.995 < said.sum(axis).min() <= said.sum(axis).max() <= 1 + 1e-12
    return said


REQUESTS = {
    "both bandits": request(),
    "tied scores": request(scores=[1, 1, 0, 0, 1, 0, 1, 1]),
    "all new": request(new="uavbwcxd"),
    "none new": request(new=""),
    "known user": request(user_age=OLD),
    "anonymous": request(user=None, user_age=UNSEEN),
    "no posteriors": request(user="bob", new="uvw", items="uvwx"),
    "no categories": request()._replace(categories=np.full(8, NO_KEY)),
    "one item": request(items="a"),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", REQUESTS)
def test_propensities_are_the_frequencies_of_each_item_in_each_slot(posteriors, policy, name):
    chosen = explorer(posteriors, policy=policy, item_share=0.3, user_share=0.4, depth=5)
    count = len(REQUESTS[name].items)
    said = assert_true_propensities(chosen.slates(REQUESTS[name]), count)
    assert count == 1 or said[said > 0].min() < 1


@pytest.mark.parametrize("seed", range(12))
def test_propensities_are_true_on_any_wheel(seed):
    random = np.random.default_rng(seed)
    count, bandits = int(random.integers(2, 12)), []
    for share in random.dirichlet(np.ones(2 + seed % 2))[:2]:
        arms = int(random.integers(1, 6))
        bandits += [
            Bandit(share, random.dirichlet(np.ones(arms)), random.integers(-1, arms, count))
        ]
    slates = Slates(random.random(count), bandits, depth=int(random.integers(1, 14)))
    assert_true_propensities(slates, count)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_first_slot_follows_each_bandits_share_and_policy(posteriors, policy):
    settings = replace(CONFIG.bandit_settings, policy=policy, item_share=0.3, user_share=0.4)
    given, expected = request(), np.array([0.3, *[0] * 7])
    items = posteriors.of_items(keys(*"abcd"), NOW)
    expected[[1, 3, 5, 7]] += 0.3 * POLICIES[policy](items, settings)
    categories = posteriors.of_user(given.user, keys("wear", "food", "toys", "x"), NOW)
    expected[[0, 3, 4, 5]] += 0.4 * POLICIES[policy](categories, settings)
    _, said = observe(Explorer(settings, posteriors, NOW).slates(given), 8)
    np.testing.assert_allclose(said[:, 0], expected, atol=1e-9)


@pytest.mark.parametrize("policy", ["greedy", "thompson"])
def test_new_items_get_their_share_of_every_explored_slot_and_no_other(posteriors, policy):
    given = request(new="abcd", user_age=OLD, items="efghijklmnopqrstabcd")
    seen, _ = observe(explorer(posteriors, policy=policy, item_share=0.25).slates(given), 20)
    np.testing.assert_allclose(seen[16:, :16].sum(axis=0), [0.25] * 10 + [0] * 6, atol=0.02)
    assert seen[16:, :10].sum(axis=1).argmax() == 1


@pytest.mark.parametrize(
    ("given", "settings", "explore"),
    [
        (request(), {}, False),
        (request(), {"item_share": 0, "user_share": 0}, True),
        (request(new="", user_age=OLD), {}, True),
        (request(new="")._replace(categories=None), {}, True),
    ],
)
def test_with_nothing_to_explore_the_best_comes_first(posteriors, given, settings, explore):
    given = given._replace(scores=np.array([1, 5, 2, 5, 0, 7, 2, 3], np.float32))
    slate = explorer(posteriors, **settings).rank(given, np.random.default_rng(), explore)
    assert slate.order.tolist() == [5, 1, 3, 7, 2, 6, 0, 4]
    assert slate.propensities.tolist() == [1] * 8


def test_in_a_young_run_only_late_arrivals_are_new():
    young = explorer(update(new_posteriors(), [Outcome(NOW - DAY)]))
    ages = np.full(8, 13 * HOUR / SECOND)
    founders = request(user_age=ages[0])._replace(item_ages=ages)
    assert (observe(young.slates(founders), 8, 100)[1] == np.eye(8)).all()
    arrival = founders._replace(item_ages=np.append(ages[1:], 11 * HOUR / SECOND))
    assert observe(young.slates(arrival), 8)[1][7, 0] == pytest.approx(0.1)


def test_by_default_the_best_items_stay_on_top_even_if_everything_is_new():
    items = [f"i{n}" for n in range(100)]
    given = request(new=items, user_age=UNSEEN, items=items)
    given = given._replace(categories=np.arange(100) % 20 + 1)
    seen, _ = observe(explorer(new_posteriors()).slates(given), 100, 1000)
    assert seen[0, 0] > 0.65 and seen[:6, :10].sum() == pytest.approx(6)


def test_a_request_adds_no_row_to_any_table(posteriors):
    def sizes():
        tables = [part for part in posteriors.state_dict().values() if isinstance(part, dict)]
        return [len(part["_counts"]["table"]["key"]) for part in tables]

    before = sizes()
    explorer(posteriors).slates(request(new="efg", user="bob", items="efguw"))
    assert sizes() == before and len(before) == 4


@pytest.mark.parametrize("slots", [1, 5, 7, 20])
def test_a_short_slate_is_the_start_of_the_whole_one(posteriors, slots):
    slates = explorer(posteriors, item_share=0.5, depth=5).slates(request())
    whole, short = (slates.draw(np.random.default_rng(1), each) for each in (None, slots))
    assert [each[:slots].tolist() for each in whole] == [each.tolist() for each in short]


def test_the_shares_cannot_exceed_all_slots():
    with pytest.raises(ConfigError, match="add up to at most 1"):
        from_plain({"bandits": {"item_share": 0.6, "user_share": 0.5}})
