"""Nothing is lost and nothing is counted twice."""

import os
import re
import signal
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from kafka import TopicPartition

from nearline.live.plan import Plan
from stream.duration import Duration
from stream.kafka.local import HOST, free_port
from stream.kafka.writer import Writer
from tests.nearline.live.faults import STEADY, assert_counted_once, kill_at_random
from tests.nearline.live.stacks import eventually
from tests.nearline.prometheus.scrapes import missing, promtool, scrape, total
from tests.nearline.replays import assert_same, config
from tests.nearline.webhook.receivers import SECRET, Receiver


@pytest.fixture
def stack(stack_with):
    return stack_with(**STEADY)


@pytest.fixture
def thirds(shop_records):
    size = len(shop_records) // 3 + 1
    return [shop_records[at : at + size] for at in range(0, len(shop_records), size)]


def test_when_roles_are_killed_at_random(stack, shop_records, closed_run):
    running = kill_at_random(stack, shop_records, kills=8, seed=1)
    assert_counted_once(stack, running, shop_records, closed_run)


def die_with_one_shard_written():
    write = Writer.write

    def write_one(self, messages):
        if any(messages.values()):
            write(self, dict([next(each for each in messages.items() if each[1])]))
            os.kill(os.getpid(), signal.SIGKILL)

    Writer.write = write_one


def die_before_the_second_commit():
    def watch(event, details):
        if event == "os.rename" and str(details[1]).endswith("checkpoints/00000002"):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def test_a_drain_killed_at_the_worst_moments_still_equals_replay(stack, shop_records, closed_run):
    stack.send(shop_records)
    for role, fault in (
        ("ingest", die_with_one_shard_written),
        ("features", die_with_one_shard_written),
        ("trainer", die_before_the_second_commit),
    ):
        flags = ("--role", role, "--drain", "--close-windows")
        stack.finish(stack.start(*flags, before=fault), status=-signal.SIGKILL)
        stack.finish(stack.start(*flags))
    assert_same(stack.run, closed_run)
    assert len(list((stack.run.path / "lake" / "events").iterdir())) == len(
        stack.run.manifest().lake["_events"]
    )


def shares(stack):
    """How many shards a worker had, at each change."""
    return [len(found.split(",")) for found in re.findall("has the shards (.*)", stack.output)]


def test_when_workers_join_and_leave(stack, thirds, shop_records, closed_run):
    running = stack.start_roles()
    stack.send(thirds[0])
    stack.await_count("events", len(thirds[0]))
    joined = stack.start_roles(roles=["ingest", "features"])
    stack.send(thirds[1])
    eventually(lambda: shares(stack).count(1) == 2, "each worker has a shard")
    stack.send(thirds[2][:100])
    stack.stop(*running[:2])
    stack.send(thirds[2][100:])
    assert_counted_once(stack, [*joined, running[2]], shop_records, closed_run)


def test_when_workers_are_frozen_past_their_time_out(stack, thirds, shop_records, closed_run):
    frozen, trainer = (
        stack.start_roles(roles=["ingest", "features"]),
        stack.start("--role", "trainer"),
    )
    stack.send(thirds[0])
    stack.await_count("events", len(thirds[0]))
    stack.send(thirds[1][:200])
    with stack.frozen(*frozen):
        others = stack.start_roles(roles=["ingest", "features"])
        stack.send(thirds[1][200:])
        stack.await_count("events", len(thirds[0] + thirds[1]))
    stack.send(thirds[2])
    eventually(lambda: shares(stack)[-2:] == [1, 1], "the woken worker has a shard again")
    assert_counted_once(stack, [*frozen, *others, trainer], shop_records, closed_run)


def test_when_a_worker_with_no_shard_takes_over_after_the_journal_has_moved_on(
    stack_with, thirds, shop_records, learn
):
    stack = stack_with(shards=1, **STEADY)
    ingest, first, trainer = stack.start_roles()
    stack.send(thirds[0])
    stack.await_count("events", len(thirds[0]))
    with stack.frozen(first):
        second = stack.start("--role", "features")
        eventually(lambda: len(shares(stack)) == 2, "the second has the shard")
    eventually(lambda: "has no shards" in stack.output, "one of them stands by")
    stack.send(thirds[1])
    stack.await_count("events", len(thirds[0] + thirds[1]))
    stack.stop(ingest)
    journal = Plan.read(stack.run.path).journal
    with stack.frozen(first, second), stack.admin() as admin:
        saved = max(stack.run.path.glob("live/shards/0/0*")).name
        admin.delete_records({TopicPartition(journal, 0): int(saved)})
    # Whichever stood by, the second has the shard now.
    stack.stop(first)
    stack.send(thirds[2])
    running = [stack.start("--role", "ingest"), second, trainer]
    expected = learn(shop_records, settings=config(shards=1), close=True)
    assert_counted_once(stack, running, shop_records, expected)


def test_when_the_broker_restarts_though_one_that_stays_away_is_an_error(
    stack_with, own_broker, thirds, shop_records, closed_run
):
    stack = stack_with(own_broker.address, **STEADY)
    running = stack.start_roles()
    stack.send(thirds[0])
    stack.await_count("events", len(thirds[0]))
    stack.send(thirds[1])
    own_broker.kill()
    eventually(lambda: stack.output.count("cannot reach Kafka") >= 3, "all say so", seconds=30)
    own_broker.start()
    stack.send(thirds[2])
    assert_counted_once(stack, running, shop_records, closed_run)

    stack.configure(kafka=replace(stack.config.kafka, outage=Duration.parse("2s")))
    changes = len(shares(stack))
    running = stack.start_roles()
    eventually(lambda: len(shares(stack)) > changes, "the roles are at work")
    own_broker.kill()
    killed = time.monotonic()
    stack.finish(*running, status=1)
    assert time.monotonic() - killed < 30
    assert stack.output.count("nearline: cannot reach Kafka") == 3
    assert "Traceback" not in stack.output


def pause_in_a_save(marker):
    first = ("0" * 20, "checkpoints/00000001")

    def watch(event, details):
        saving = event == "os.rename" and Path(details[0]).name == "draft"
        if saving and not marker.exists() and not str(details[1]).endswith(first):
            marker.touch()
            time.sleep(5)

    sys.addaudithook(watch)


def test_when_a_checkpoint_takes_longer_than_the_poll_interval(
    stack_with, thirds, shop_records, closed_run
):
    stack = stack_with(kafka={"poll_interval": "1s"}, **STEADY)
    markers = {role: stack.folder / f"{role}.paused" for role in ("features", "trainer")}
    running = [
        stack.start("--role", role, before=partial(pause_in_a_save, marker))
        for role, marker in markers.items()
    ]
    running += stack.start_roles(roles=["ingest"])
    stack.send(thirds[0])
    eventually(lambda: all(marker.exists() for marker in markers.values()), "both have paused")
    stack.send(thirds[1] + thirds[2])
    assert_counted_once(stack, running, shop_records, closed_run)


def children(process):
    threads = Path(f"/proc/{process.pid}/task").glob("*/children")
    pids = [int(pid) for each in threads for pid in each.read_text().split()]
    roles = (Path(f"/proc/{pid}/cmdline").read_text().split("\0")[-2:][0] for pid in pids)
    return dict(zip(roles, pids, strict=True))


def is_running(pid):
    try:
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.mark.skipif(sys.platform != "linux", reason="finds the children in /proc")
def test_the_supervisor_restarts_roles_and_leaves_none_behind(
    stack, thirds, shop_records, closed_run, receiver
):
    def figure(name, **labels):
        return total(scrape(f"{HOST}:{port}").text, f"nearline_{name}", **labels)

    stack.environment |= {"NEARLINE_WEBHOOK": receiver.url, "NEARLINE_TOKEN": ""}
    supervisor = stack.start("--metrics-port", port := free_port())
    stack.send(thirds[0])
    stack.await_count("events", len(thirds[0]))
    eventually(lambda: figure("ingest_records_total", role="ingest") == len(thirds[0]))
    # Both shards get each item's attributes.
    routed = len(thirds[0]) + sum(record["type"] == "item" for record in thirds[0])
    eventually(lambda: figure("features_events_total", role="features") == routed)
    assert figure("ingest_lag_records") == figure("supervisor_restarts_total") == 0
    assert "is in use" in stack.refusal()
    first = children(supervisor)
    assert sorted(first) == ["features", "ingest", "trainer"]
    for pid in first.values():
        os.kill(pid, signal.SIGKILL)
    stack.send(thirds[1])
    stack.await_count("events", len(thirds[0] + thirds[1]))
    second = children(supervisor)
    assert [figure("supervisor_restarts_total", child=role) for role in first] == [1, 1, 1]
    eventually(lambda: figure("kafka_contact_timestamp_seconds", role="trainer"))
    eventually(lambda: not missing(scrape(f"{HOST}:{port}").text, serving=False), "all metrics")
    promtool("check", "metrics", given=scrape(f"{HOST}:{port}").text)
    supervisor.kill()
    eventually(lambda: not any(map(is_running, second.values())), "they end with it", seconds=10)
    stack.send(thirds[2])
    assert_counted_once(stack, [stack.start()], shop_records, closed_run)
    files = [path for path in stack.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.skipif(sys.platform != "linux", reason="finds the children in /proc")
def test_a_terminals_ctrl_c_as_the_roles_start_prints_no_traceback(stack):
    supervisor = stack.start()
    eventually(lambda: set(children(supervisor)) == {"features", "ingest", "trainer"})
    time.sleep(0.2)
    for pid in (*children(supervisor).values(), supervisor.pid):
        os.kill(pid, signal.SIGINT)
    stack.finish(supervisor)
    assert "Traceback" not in stack.output
