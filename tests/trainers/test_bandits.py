from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

import nearline
from features.stages import STAGES
from nearline.config import from_plain
from stream.duration import DAY, HOUR
from stream.hashing import hash_text
from tests.nearline import replays
from tests.trainers.steps import resume
from trainers.bandits import Posteriors

STRENGTH, HALF_LIFE = 8.0, 2 * DAY
CONFIG = from_plain(
    {
        "features": {"item": ["category"]},
        "bandits": {"reward": "purchase", "half_life": "2d", "prior_strength": STRENGTH},
    }
)


class Outcome(NamedTuple):
    known: int
    item: str = "hat"
    item_until: int = 0
    user: str = "ann"
    user_until: int = 0
    category: str | None = "wear"
    stage: str = "new"
    labels: int = 0
    is_sample: bool = True


def new_posteriors():
    return Posteriors(CONFIG.bandit_settings, CONFIG.feature_settings)


def update(posteriors, outcomes):
    given = Outcome(*map(np.array, zip(*outcomes, strict=True)))
    texts = (given.user, given.item, given.category, given.stage)
    columns = [pa.array(each.tolist(), pa.string()) for each in texts]
    held = {
        "keys": np.column_stack([hash_text(each) for each in columns[:3]]),
        "stage": np.array([STAGES.index(each) for each in given.stage], np.int8),
        "new_until": np.column_stack([given.user_until, given.item_until]),
    }
    names = pa.record_batch(columns, ["user_id", "item_id", "field.category", "stage"])
    posteriors.update(
        given.known, given.labels, given.is_sample, held, names.filter(given.is_sample)
    )
    posteriors.expire(outcomes[-1].known)
    return posteriors


def arms(posteriors, now):
    rows = [tuple(row.values()) for row in posteriors.table(now).to_pylist()]
    assert len({row[:3] for row in rows}) == len(rows)
    return {row[:3]: row[3:] for row in rows}


def random_outcomes(seed):
    """Over twelve days, with four users and four items arriving on each and new for three."""
    random, outcomes = np.random.default_rng(seed), []
    for known in random.integers(0, 12 * DAY, 1500).tolist():
        item, user = (4 * (known // DAY) + 3 - random.integers(0, 20, 2)).tolist()
        ends = [(each // 4 + 3) * DAY for each in (item, user)]
        item_until, user_until = (end * (end > known) for end in ends)
        category = [None, "wear", "food", "toys"][item % 4]
        stage, labels = str(random.choice(STAGES)), int(random.choice([0, 0, 0, 1, 1, 3]))
        outcomes.append(
            Outcome(known, f"i{item}", item_until, f"u{user}", user_until, category, stage, labels)
        )
        if labels == 1 and random.random() < 0.5:
            late = known + int(random.integers(1, 2 * DAY))
            outcomes.append(outcomes[-1]._replace(known=late, labels=2, is_sample=False))
    return sorted((each for each in outcomes if each.known < 12 * DAY), key=lambda o: o.known)


def plain_arms(outcomes, now):
    counts, everyone = defaultdict(lambda: np.zeros(2)), np.zeros(2)
    of_stage = defaultdict(lambda: np.zeros(2))
    for o in outcomes:
        added = np.array([o.is_sample, o.labels >> 1]) * 0.5 ** ((now - o.known) / HALF_LIFE)
        everyone += added
        of_stage[o.stage] += added
        if o.item_until > now:
            counts["new_item", None, o.item] += added
        if o.category:
            counts["stage", o.stage, o.category] += added
        if o.category and o.user_until > now:
            counts["new_user", o.user, o.category] += added
    counts = {arm: np.array([n, min(n, wins)]) for arm, (n, wins) in counts.items()}
    overall = (everyone[1] + 1) / (everyone[0] + 2)

    def shrunk(count, prior):
        return (count[1] + STRENGTH * prior) / (count[0] + STRENGTH)

    def prior_of(bandit, machine, arm):
        if bandit == "stage":
            return shrunk((of_stage[machine][0], min(of_stage[machine])), overall)
        if bandit == "new_user":
            among_new = ("stage", "new", arm)
            return shrunk(counts.get(among_new, (0, 0)), prior_of(*among_new))
        return overall

    return {
        arm: (n, wins, STRENGTH * prior_of(*arm) + wins, STRENGTH * (1 - prior_of(*arm)) + n - wins)
        for arm, (n, wins) in counts.items()
    }


@pytest.mark.parametrize(("seed", "step"), [(0, 10_000), (1, 300), (2, 41)])
def test_posteriors_are_decayed_counts_on_the_priors_of_population_and_stage(tmp_path, seed, step):
    outcomes, posteriors = random_outcomes(seed), new_posteriors()
    for start in range(0, len(outcomes), step):
        update(posteriors, outcomes[start : start + step])
        posteriors = resume(new_posteriors(), posteriors, tmp_path) if seed == 1 else posteriors
        now = outcomes[: start + step][-1].known + HOUR
        given, expected = arms(posteriors, now), plain_arms(outcomes[: start + step], now)
        assert given.keys() == expected.keys()
        np.testing.assert_allclose(
            [given[arm] for arm in expected], [*expected.values()], rtol=1e-5
        )
    assert {bandit for bandit, _, _ in given} == {"new_item", "stage", "new_user"}


def test_an_item_is_an_arm_from_its_first_sample_until_it_is_no_longer_new():
    posteriors = new_posteriors()
    assert not arms(posteriors, 0)
    update(posteriors, [Outcome(0, "old", category=None), Outcome(0, "hat", DAY, category=None)])
    assert [*arms(posteriors, DAY - 1)] == [("new_item", None, "hat")]
    assert not arms(posteriors, DAY)


def test_the_state_follows_the_arms_in_play_and_not_all_there_have_been():
    posteriors = new_posteriors()
    for day in range(40):
        update(posteriors, [Outcome(day * DAY, f"{day}-{i}", (day + 3) * DAY) for i in range(10)])
    assert len(posteriors.state_dict()["_items"]["_counts"]["table"]["key"]) <= 80
    items = {arm for bandit, _, arm in arms(posteriors, 39 * DAY) if bandit == "new_item"}
    assert items == {f"{day}-{i}" for day in (37, 38, 39) for i in range(10)}


def test_a_new_users_arm_falls_back_on_the_population_if_the_new_stage_lacks_it():
    outcomes = [Outcome(0, user_until=DAY, stage="loyal", labels=3)]
    alpha_and_beta = arms(update(new_posteriors(), outcomes), 0)["new_user", "ann", "wear"][2:]
    assert alpha_and_beta == pytest.approx((STRENGTH * 2 / 3 + 1, STRENGTH / 3))


@pytest.mark.parametrize(("minutes", "expected"), [(10, []), (11, [("hat", 1, 1)])])
def test_a_click_moves_no_posterior_until_its_wait_has_ended(tmp_path, minutes, expected):
    events = [
        replays.event("impression", 0),
        replays.event("click", replays.SECOND),
        replays.event("impression", minutes * replays.MINUTE - 1, item="cap"),
    ]
    run = nearline.replay(replays.write_log(tmp_path / "log.jsonl", events), tmp_path / "run").run
    query = "SELECT arm, round(trials, 3), round(successes, 3) FROM posteriors"
    assert replays.rows(run, query) == expected
