"""The detector alone, on simulated outcomes of the default tasks."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from nearline.config import Config
from stream.duration import DAY, HOUR, MINUTE, SECOND
from trainers.outages.detector import ACCEPTED, RETURNED, STOPPED, Detector
from trainers.outcomes import CORRECTION, SAMPLE, make_outcomes

FEATURES = Config().feature_settings
WAIT, LATENESS = FEATURES.wait, FEATURES.lateness
CLICK, PURCHASE = range(2)
NONE = 2**60
START, END = 5 * DAY + 12 * HOUR, 5 * DAY + 18 * HOUR


@dataclass(frozen=True)
class Traffic:
    """Each impression's time and user, and the time of each label or `NONE`."""

    at: np.ndarray
    user: np.ndarray
    click: np.ndarray
    purchase: np.ndarray

    def __add__(self, other):
        return Traffic(*map(np.append, vars(self).values(), vars(other).values()))

    def only(self, chosen):
        return Traffic(*(each[chosen] for each in vars(self).values()))

    def without(self, task, start=START, end=END, trickle=0.0, backfill=NONE):
        times = getattr(self, task)
        survives = np.random.default_rng(1).random(len(times)) < trickle
        lost = (times >= start) & (times < end) & ~survives
        return replace(self, **{task: np.where(lost, backfill, times)})

    def rows(self):
        bought = (self.click < NONE) & (self.purchase <= self.at + 3 * DAY)
        late, serial = bought & (self.purchase > self.at + WAIT), np.arange(len(self.at))
        labels = (self.click < NONE) + 2 * (bought & ~late)
        outcomes = np.concatenate(
            [
                make_outcomes(self.at + WAIT + LATENESS, SAMPLE, serial, labels),
                make_outcomes(self.purchase + LATENESS, CORRECTION, serial, serial * 0 + 2)[late],
            ]
        )
        outcomes = outcomes[np.argsort(outcomes[:, 0], kind="stable")]
        outcomes = outcomes[outcomes[:, 0] <= self.at.max() + WAIT + LATENESS]
        return outcomes, self.at[outcomes[:, 2]], self.user[outcomes[:, 2]]


def shop(seed=0, visits=2000, days=8, users=3000, size=16, spread=1.0, night=0.2, rates=(0.1, 0.1)):
    """`visits` a day, of `size` impressions on average, by users whose rates differ by `spread`."""
    random = np.random.default_rng(seed)
    began = random.integers(0, days * DAY, 2 * visits * days)
    busy = night + (1 - night) * np.sin(np.pi * began / DAY) ** 4
    began = began[random.random(len(began)) < busy]
    visit = np.repeat(np.arange(len(began)), random.geometric(1 / size, len(began)))
    at = began[visit] + random.integers(0, 5 * MINUTE, len(visit))
    user = random.integers(0, users, len(began))[visit]
    keen = random.lognormal(-(spread**2) / 2, spread, (2, users))[:, user]
    click, buy = random.random((2, len(at))) < keen * np.array(rates)[:, None]
    clicked = at + random.integers(SECOND, MINUTE, len(at))
    bought = clicked + (4 * HOUR * random.weibull(0.5, len(at))).astype(np.int64)
    return Traffic(
        at, user + 1, np.where(click, clicked, NONE), np.where(click & buy, bought, NONE)
    )


def crawl(count, start, end, user):
    at = np.linspace(start, end, count).astype(np.int64)
    return Traffic(at, np.resize(user, count), np.full(count, NONE), np.full(count, NONE))


def verdicts(traffic, accept_after=3 * DAY):
    return Detector(FEATURES, accept_after).observe(*traffic.rows())


def floored(times, step):
    return np.where(times < NONE, times // step * step, NONE)


def by_date(seed):
    traffic = shop(seed, visits=200, days=60)
    times = {n: floored(getattr(traffic, n), DAY) for n in ("at", "click", "purchase")}
    return replace(traffic, **times)


def nightly_purchases(seed):
    traffic = shop(seed, days=30, visits=600)
    batch = floored(traffic.purchase, DAY) + DAY + traffic.at % (10 * MINUTE)
    return replace(traffic, purchase=batch)


def slow_purchases_after_a_break(seed):
    traffic = shop(seed, days=14)
    traffic = replace(traffic, purchase=traffic.purchase + DAY)
    return traffic.only((traffic.at < 6 * DAY) | (traffic.at > 10 * DAY))


def buyers_asleep(seed):
    traffic = shop(seed, night=0.02)
    asleep = (traffic.purchase + 3 * HOUR) % DAY < 6 * HOUR
    return replace(
        traffic, purchase=np.where(asleep & (traffic.at % 20 > 0), NONE, traffic.purchase)
    )


def false_clicks(seed):
    traffic = shop(seed, rates=(0.03, 0.1))
    burst = (traffic.at >= START) & (traffic.at < END)
    return replace(traffic, click=np.where(burst, traffic.at + SECOND, traffic.click))


def campaign(seed):
    """Ten times the traffic from one moment on, whose purchases take hours to follow."""
    surge = shop(seed + 100, visits=10_000, days=4)
    return shop(seed, visits=1000, days=4) + surge.only(surge.at > 3.5 * DAY)


HEALTHY = {
    "usual": shop,
    "small": lambda seed: shop(seed, visits=20, users=10, days=30),
    "sparse": lambda seed: shop(seed, visits=30, size=1, days=100),
    "bursty": lambda seed: shop(seed, visits=40, size=300, spread=2, days=20),
    "most users never click": lambda seed: shop(seed, visits=500, users=10**5, spread=3),
    "empty nights": lambda seed: shop(seed, night=0),
    "rare tasks": lambda seed: shop(seed, rates=(0.002, 0.05)),
    "no purchase yet": lambda seed: shop(seed, rates=(0.1, 0)),
    "clicks that start late": lambda seed: shop(seed).without("click", 0, 2 * DAY),
    "a bot at night": lambda seed: shop(seed, night=0) + crawl(10**5, 4.8 * DAY, 5.2 * DAY, 7),
    "crawlers with new ids": lambda s: shop(s) + crawl(10**6, START, END, np.arange(10**4, 10**6)),
    "anonymous crawlers": lambda seed: shop(seed) + crawl(10**6, START, END, 0),
    "clicks halved": lambda seed: shop(seed).without("click", end=NONE, trickle=0.5),
    "dates only": by_date,
    "purchases in a nightly batch": nightly_purchases,
    "slow purchases after a break": slow_purchases_after_a_break,
    "buyers asleep": buyers_asleep,
    "a burst of false clicks": false_clicks,
    "a campaign": campaign,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_traffic_is_never_paused(name):
    assert [verdicts(HEALTHY[name](seed)) for seed in range(2)] == [[], []]


@pytest.mark.parametrize("trickle", [0, 0.05])
@pytest.mark.parametrize(("task", "name"), [(CLICK, "click"), (PURCHASE, "purchase")])
def test_an_outage_is_found_once_from_its_start_to_its_end(task, name, trickle):
    traffic = shop(visits=4000)
    stopped, returned = verdicts(traffic.without(name, trickle=trickle))
    assert [stopped[:2], returned[:2]] == [(task, STOPPED), (task, RETURNED)]
    assert START - HOUR < stopped.since <= START
    assert END <= returned.since < END + HOUR
    # How many labels the model had been taught to miss by then.
    times = np.where(traffic.click < NONE, getattr(traffic, name), NONE)
    settled = stopped.known - LATENESS - (WAIT if task == CLICK else 0)
    assert np.count_nonzero((times >= START) & (times <= settled)) < 80


def test_heavy_traffic_pauses_within_a_minute():
    at = np.arange(0, HOUR, SECOND // 200)
    click = np.where(np.random.default_rng(0).random(len(at)) < 0.1, at, NONE)
    traffic = Traffic(at, np.arange(len(at)) % 50_000 + 1, click, np.full(len(at), NONE))
    (stopped,) = verdicts(traffic.without("click", 30 * MINUTE, trickle=0.02))
    assert 0 < stopped.known - WAIT - LATENESS - 30 * MINUTE < MINUTE


def test_corrections_that_stop_with_the_clicks_are_an_outage_of_their_own():
    found = verdicts(shop(visits=4000).without("click").without("purchase"))
    assert sorted(each[:2] for each in found) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_backfill_does_not_make_the_usual_rate_look_broken():
    traffic = shop(days=12).without("purchase", 4 * DAY, 6.5 * DAY, backfill=int(6.5 * DAY))
    assert [each.kind for each in verdicts(traffic)] == [STOPPED, RETURNED]


def test_a_lasting_trickle_becomes_the_usual_rate_but_silence_never_does():
    stopped, accepted = verdicts(shop().without("click", end=NONE, trickle=0.05), DAY)
    assert (stopped.kind, accepted.kind) == (STOPPED, ACCEPTED)
    assert DAY <= accepted.known - stopped.known < DAY + HOUR
    assert [each.kind for each in verdicts(shop().without("click", end=NONE), DAY)] == [STOPPED]


def test_waits_that_were_cut_short_are_no_evidence():
    outcomes, at, users = shop().without("click", end=NONE).rows()
    assert not Detector(FEATURES, DAY).observe(outcomes, np.where(at < START, at, at + 1), users)


def test_verdicts_do_not_depend_on_cuts_or_restarts():
    traffic = shop().without("click").without("purchase", 3 * DAY, 4 * DAY)
    rows, found, detector = traffic.rows(), [], Detector(FEATURES, 3 * DAY)
    cuts = np.sort(np.random.default_rng(0).integers(0, len(rows[0]), 200))
    for part in zip(*(np.split(each, cuts) for each in rows), strict=True):
        state, detector = detector.state_dict(), Detector(FEATURES, 3 * DAY)
        detector.load_state_dict(state)
        found += detector.observe(*part)
    assert len(found) == 4
    assert found == verdicts(traffic)
