import random
from statistics import median

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from features.settings import FeatureSettings, Lifecycle
from features.stages import STAGES, StageRule, pseudo_labels
from stream.duration import DAY, HOUR, Duration
from stream.events import EventLayout, Task
from stream.state import read_state, write_state

SHOP = {"click": None, "stay": "click", "purchase": "click"}

# Each case: the tasks and their parents, `[lifecycle]`, and what each of the three tests measures.
CASES = {
    "rates per click": (SHOP, {}, ["click/shown", "stay/click", "purchase/click"]),
    "a grandchild of click": (
        {"click": None, "stay": None, "cart": "click", "purchase": "cart"},
        {"prior_strength": 2.0},
        ["click/shown", "stay/shown", "purchase/click"],
    ),
    "named roles": (
        {"click": None, "play": None, "finish": "play", "like": "click"},
        {"click": "play", "stay": "finish", "conversion": "like"},
        ["play/shown", "finish/play", "like/shown"],
    ),
    "no stay": (
        {"click": None, "purchase": "click"},
        {},
        ["click/shown", "pace", "purchase/click"],
    ),
    "no click": ({"stay": None, "purchase": "stay"}, {}, ["pace", "stay/shown", "purchase/shown"]),
    "no roles": ({"rating": None}, {}, ["pace", "pace", "periods"]),
}


def rule_for(parents=SHOP, **lifecycle):
    tasks = {name: Task(Duration(HOUR), after) for name, after in parents.items()}
    return StageRule(FeatureSettings(EventLayout(tasks), lifecycle=Lifecycle(**lifecycle)))


def random_users(parents, seed, count=101):
    rng, users = random.Random(seed), []
    for _ in range(count):
        periods = rng.randint(0, 7)
        user = {"periods": periods, "shown": rng.randint(0, 12 * periods)}
        for name, after in parents.items():
            user[name] = rng.randint(0, user[after or "shown"]) // rng.choice([1, 1, 8])
        users.append(user)
    return users


def windows(users):
    return np.array([list(user.values()) for user in users], np.int32)


def fit(rule, users, day=0, start=0):
    rule.fit(day * DAY, windows(users), np.full(len(users), start))
    return rule


def names(stages):
    return [STAGES[stage] for stage in stages]


def expected_stages(population, users, tests, strength):
    active = [user for user in population if user["periods"]]

    def measure(user, test):
        if test in ("pace", "periods"):
            return user["shown"] / user["periods"] if test == "pace" else user["periods"]
        labels, trials = test.split("/")
        prior = sum(each[labels] for each in active) / sum(each[trials] for each in active)
        return (user[labels] + strength * prior) / (user[trials] + strength)

    thresholds, passed = [], active
    for test in tests:
        thresholds.append(median(measure(user, test) for user in passed))
        passed = [user for user in passed if measure(user, test) >= thresholds[-1]]

    def stage(user):
        if not user["periods"]:
            return "dormant"
        for name, test, threshold in zip(
            ("new", "wander", "stick"), tests, thresholds, strict=True
        ):
            if measure(user, test) < threshold:
                return name
        least = 2 if tests[-1] == "periods" else 1
        return "loyal" if user[tests[-1].split("/")[0]] >= least else "stick"

    return thresholds, [stage(user) for user in users]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", CASES)
def test_stages_split_at_the_medians_of_those_who_passed_the_tests_before(case, seed):
    parents, lifecycle, tests = CASES[case]
    population = random_users(parents, seed, 100 + seed)
    users = population + random_users(parents, seed + 10)
    rule = fit(rule_for(parents, **lifecycle), population)
    strength = lifecycle.get("prior_strength", 10.0)
    thresholds, stages = expected_stages(population, users, tests, strength)
    assert_allclose(rule.thresholds, thresholds)
    assert names(rule.stages(windows(users))) == stages


def user(shown, click, stay=0, purchase=0, periods=1):
    return {"periods": periods, "shown": shown, "click": click, "stay": stay, "purchase": purchase}


def test_one_lucky_click_is_shrunk_below_a_long_record():
    rule = fit(rule_for(), [user(1000, 50), user(100, 30), user(100, 40)])
    assert_allclose(rule.priors, [0.1, 0, 0])
    assert rule.thresholds[0] == pytest.approx(31 / 110)
    assert names(rule.stages(windows([user(1, 1), user(100, 30)]))) == ["new", "stick"]


def test_with_no_conversion_task_loyal_needs_a_second_visit():
    users = [{"periods": days, "shown": days, "like": 0} for days in (1, 1, 1, 2)]
    rule = fit(rule_for({"like": None}), users)
    assert names(rule.stages(windows(users))) == ["stick", "stick", "stick", "loyal"]


def test_loyal_needs_a_conversion_however_high_shrinkage_ranks_a_user():
    rule = fit(rule_for(), [user(90, 90, 90), user(90, 90, 90), user(90, 90, 90, 9)])
    few_clicks = [user(2, 2, 2, 0), user(2, 2, 2, 1)]
    assert names(rule.stages(windows(few_clicks))) == ["stick", "loyal"]


def test_an_empty_window_is_dormant_only_for_a_user_seen_before():
    rule, empty = fit(rule_for(), [user(5, 1)]), windows([user(0, 0, periods=0)] * 2)
    assert names(rule.stages(empty, np.array([True, False]))) == ["dormant", "new"]
    assert names(rule.stages(empty, False)) == ["new", "new"]


def test_everyone_is_new_until_a_period_has_ended():
    assert names(rule_for().stages(windows([user(9, 9, 9, 9), user(9, 0)]))) == ["new", "new"]


@pytest.mark.parametrize(
    ("start", "frozen"), [(0, 6), (12 * HOUR, 6), (12 * HOUR + 1, 7), (DAY - 1, 7)]
)
def test_thresholds_follow_each_period_and_freeze_at_the_first_full_window(start, frozen):
    rule = rule_for()
    for day in range(10):
        # The first users expire, which must not move the start of the log.
        fit(rule, random_users(SHOP, day), day, start + day * DAY)
        alone = fit(rule_for(), random_users(SHOP, min(day, frozen)))
        assert_array_equal([rule.priors, rule.thresholds], [alone.priors, alone.thresholds])
        assert rule.reference == (frozen * DAY if day >= frozen else None)


@pytest.mark.parametrize("early", [3, 60])
def test_a_stray_user_before_the_log_does_not_set_the_reference(early):
    rule, clean = rule_for(), rule_for()
    for day in range(-early, 0):
        fit(rule, [user(1, 0)], day, day * DAY)
    for day in range(10):
        for each in (rule, clean):
            fit(each, random_users(SHOP, day), day, day * DAY)
    assert rule.reference == clean.reference == 6 * DAY
    assert_array_equal([rule.priors, rule.thresholds], [clean.priors, clean.thresholds])


def test_a_period_with_no_active_user_changes_nothing_and_is_no_reference():
    rule = fit(rule_for(), random_users(SHOP, 0))
    before = rule.thresholds.copy()
    fit(rule, [user(0, 0, periods=0)], day=9)
    assert_array_equal(rule.thresholds, before)
    assert rule.reference is None


def test_users_with_only_organic_events_give_finite_thresholds():
    assert np.isfinite(fit(rule_for(), [user(0, 0), user(0, 0)]).thresholds).all()


@pytest.mark.parametrize("saved_after", [0, 3, 8])
def test_a_saved_rule_goes_on_as_if_it_had_never_stopped(saved_after, tmp_path):
    rule, restored = rule_for(), rule_for()
    for day in range(saved_after):
        fit(rule, random_users(SHOP, day), day, day * DAY)
    write_state(rule.state_dict(), tmp_path)
    restored.load_state_dict(read_state(tmp_path))
    for day in range(saved_after, 10):
        for each in (rule, restored):
            fit(each, random_users(SHOP, day), day, day * DAY)
    assert restored.reference == rule.reference == 6 * DAY
    assert_array_equal([restored.priors, restored.thresholds], [rule.priors, rule.thresholds])


def test_a_pseudo_label_is_labels_over_impressions_and_missing_with_none():
    given = pseudo_labels(windows([user(8, 4, 2, 1), user(0, 1), user(1, 2)]))
    assert_array_equal(given, [[0.5, 0.25, 0.125], [np.nan] * 3, [1, 0, 0]])
