"""Lag and silent topics, on a fake wall clock and once on a broker."""

import json

import pytest

from nearline.live.topics import TopicWatch
from stream.duration import DAY, HOUR, MINUTE, SECOND
from stream.kafka.cluster import Partition
from tests.nearline import replays
from tests.nearline.live.stacks import eventually
from tests.nearline.replays import event, rows
from tests.trainers.monitoring.feeds.watched import DEFAULT, START, Tables
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.feeds.settings import FeedSettings

TYPES = {"impressions": "impression", "clicks": "click", "purchases": "purchase"}
SHOWN, CLICKED, BOUGHT = (Partition(topic, 0) for topic in TYPES)


class Stream:
    def __init__(self, alert=True):
        self.lake, self.alert = Tables(DEFAULT.layout), alert
        self.alerts = Alerts(self.lake)
        self.watch = TopicWatch(FeedSettings(), TYPES, self.alerts)
        self.wall = self.clock = START
        self.ends = dict.fromkeys((SHOWN, CLICKED, BOUGHT), 0)
        self.read = dict(self.ends)

    def run(self, length, written=(SHOWN, CLICKED), reads=10**9, pace=1, step=2 * MINUTE):
        """At each step, 100 records come to those partitions, and up to `reads` are read."""
        for _ in range(length // step):
            self.wall, self.clock = self.wall + step, self.clock + int(pace * step)
            for at in self.ends:
                self.ends[at] += 100 * (at in written)
                self.read[at] = min(self.read[at] + reads, self.ends[at])
            self.watch.look(self.wall, self.clock, dict(self.ends), self.read, self.alert)
        return self

    def restart(self, after):
        state = json.loads(json.dumps(self.watch.state_dict()))
        self.watch, self.wall = TopicWatch(FeedSettings(), TYPES, self.alerts), self.wall + after
        self.watch.load_state_dict(state)
        return self

    @property
    def told(self):
        return [(row["kind"], row["subject"]) for row in self.lake.rows["alerts"]]


@pytest.mark.parametrize("reads", [0, 50])
def test_a_run_that_stalls_or_is_too_slow_lags_until_it_has_caught_up(reads):
    behind = {"reads": reads, "pace": reads / 100, "step": 10 * SECOND}
    stream = Stream().run(HOUR).run(4 * MINUTE, **behind)
    assert stream.told == []
    assert stream.run(8 * MINUTE, **behind).told == [("lag", "")]
    status = stream.watch.status()
    assert status["lag_records"] == 2 * 72 * (100 - reads)
    assert status["lag_seconds"] == pytest.approx(720 - 7.2 * reads, abs=10)
    assert stream.restart(MINUTE).run(MINUTE, **behind).told == [("lag", "")]
    assert stream.run(10 * MINUTE).told == [("lag", ""), ("lag_resolved", "")]


def test_a_backlog_that_shrinks_and_an_old_log_that_pours_in_are_no_lag():
    stream = Stream()
    stream.ends[SHOWN] = 100_000
    assert stream.run(HOUR, reads=200, pace=0).watch.status()["lag_seconds"] > 3000
    assert stream.run(HOUR, reads=10, pace=50).told == []


def test_topics_that_all_fall_silent_are_told_but_not_one_that_never_spoke():
    stream = Stream().run(DAY + HOUR).restart(MINUTE).run(28 * MINUTE, written=())
    assert stream.told == []
    silent = [("topic_silent", "topic impressions"), ("topic_silent", "topic clicks")]
    assert stream.run(4 * MINUTE, written=()).told == silent
    assert stream.watch.explained() == {"impression", "click"}
    stream.run(HOUR, written=[CLICKED])
    assert stream.told == [*silent, ("topic_silent_resolved", "topic clicks")]


def test_a_nightly_batch_is_silent_only_after_several_nights():
    stream = Stream()
    for _ in range(8):
        stream.run(10 * MINUTE, written=[BOUGHT]).run(DAY - 10 * MINUTE, written=())
    assert stream.told == []
    assert stream.run(10 * DAY, written=(), step=HOUR).told == [("topic_silent", "topic purchases")]


def test_the_time_that_the_trainer_was_down_is_no_healthy_silence():
    stream = Stream().run(DAY + HOUR).restart(25 * MINUTE).run(HOUR)
    assert stream.run(40 * MINUTE, written=[SHOWN]).told == [("topic_silent", "topic clicks")]


def test_a_drain_raises_neither_and_an_outage_is_not_told_twice():
    assert Stream(alert=False).run(DAY + HOUR).run(HOUR, reads=0).run(HOUR, written=()).told == []
    stream = Stream().run(DAY + HOUR)
    stream.alerts.open(stream.clock, "label_outage", "", "click")
    assert stream.run(HOUR, written=[SHOWN]).told == [("label_outage", "click")]


def test_alerts_reach_a_checkpoint_with_no_ingest_and_resolve_with_it(stack_with):
    feeds = {"lag": "1s", "topic_silence": "1s"}
    stack = stack_with(partitions=[1, 1], alerts={"feeds": feeds}, checkpoints={"every": "1h"})
    topic, _ = stack.topics
    stack.topics, minute = [topic], replays.MINUTE

    def told():
        return stack.count("alerts") and set(rows(stack.run, "SELECT kind, subject FROM alerts"))

    stack.send([event("impression", n * minute, f"u{n}") for n in range(300)])
    running = stack.start_roles(roles=["trainer"])
    wanted = {("lag", ""), ("topic_silent", f"topic {topic}")}
    eventually(lambda: told() == wanted, "both alerts")
    standing = stack.run.manifest().trainer["throughput"]
    assert (standing["live"], standing["lag_records"]) == (True, 300)
    assert "lag: The run is" in stack.output

    running += stack.start_roles(roles=["ingest", "features"])
    untimed, timed = [b"{"] * 20, [event("impression", 303 * minute, item=None)] * 20
    stack.send([event("impression", 301 * minute), *untimed, *timed, event("click", 320 * minute)])
    wanted |= {(f"{kind}_resolved", subject) for kind, subject in wanted} | {("rejects_jump", "")}
    eventually(lambda: told() >= wanted, "their ends, and the jump in rejects")
    stack.stop(*running)
    assert rows(stack.run, "SELECT hour(hour), sum(records) FROM rejects GROUP BY 1") == [(5, 40)]
    assert not stack.run.manifest().trainer["throughput"]["live"]
