"""Event time on a broker. tests/stream/test_clock.py has the rules one by one."""

import time
from dataclasses import replace
from pathlib import Path

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from nearline.live import ingest
from nearline.live.plan import Plan
from nearline.live.progress import ProgressFiles
from stream.kafka import agent
from tests.nearline.live.faults import assert_counted_once
from tests.nearline.live.stacks import eventually
from tests.nearline.replays import DAY, HOUR, SECOND, START, event, rows

QUICK = {"tasks": {"click": {"window": "1s"}}, "time": {"lateness": "500ms", "idle": "1s"}}


def now():
    return int(time.time() * 1000) - START


def last_message(stack, topic):
    consumer, where = KafkaConsumer(bootstrap_servers=stack.address), TopicPartition(topic, 0)
    consumer.assign([where])
    consumer.seek(where, consumer.end_offsets([where])[where] - 1)
    [record] = eventually(lambda: consumer.poll(100))[where]
    consumer.close()
    return record.value


def test_a_trickle_is_learned_from_and_silence_closes_its_windows(stack_with):
    stack = stack_with(**QUICK)
    health = stack.folder / "healthy"
    running = stack.start_roles("--health-file", health)
    shown = now()
    stack.send(
        [event("impression", shown), event("click", shown + 1), event("impression", shown, "bo")]
    )
    stack.await_count("samples", 2)
    assert rows(stack.run, "SELECT user_id, click FROM samples ORDER BY 1") == [
        ("ann", 1),
        ("bo", 0),
    ]
    eventually(
        lambda: stack.run.manifest().trainer["models"]["main"]["learned"] == 2, "both learned"
    )
    assert time.time() - health.stat().st_mtime < 10
    assert stack.run.manifest().clock < (START + now()) * 1000
    time.sleep(1)
    stack.stop(*running)

    plan = Plan.read(stack.run.path)
    assert all(len(last_message(stack, topic)) < 1000 for topic in plan.own)
    assert not list(Path.cwd().glob(f"{plan.name}*"))
    with stack.admin() as admin:
        groups = admin.list_group_offsets([plan.group(role) for role in ("ingest", "trainer")])
    assert sum(each.offset for each in groups[plan.group("ingest")].values()) == 3
    assert all(each.offset for each in groups[plan.group("trainer")].values())


def test_an_old_log_sent_to_idle_topics_is_not_late(stack_with, shop_records, closed_run):
    stack = stack_with(time={"idle": "4s"})
    running = stack.start_roles()
    eventually(lambda: '"idle_at": {"' in "".join(map(read, stack.run.path.glob("live/ingest/*"))))
    stack.send(shop_records)
    stack.await_count("events", len(shop_records))
    stack.stop(*running)
    assert stack.drain("--close-windows").manifest().late == 0
    query = "SELECT user_id, item_id, ts, click, purchase, stage FROM samples ORDER BY ALL"
    assert rows(stack.run, query) == rows(closed_run, query)


def read(path):
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""


def test_a_late_impression_is_taken_at_the_clock_and_an_older_one_rejected(stack):
    stack.send([event("impression", 10 * DAY)])
    stack.drain()
    late = [event("impression", 9 * DAY, "late"), event("click", 9 * DAY + 1, "late")]
    stack.send([*late, event("impression", HOUR, "old")])
    run = stack.drain("--close-windows")
    assert rows(run, "SELECT user_id, click FROM samples ORDER BY 1") == [("ann", 0), ("late", 1)]
    assert rows(run, "SELECT reason FROM rejected") == [("older than what the run still holds",)]
    assert run.manifest().late == 2


def test_a_topic_that_is_added_does_not_put_the_clock_back(stack_with):
    stack = stack_with(partitions=[1, 1], time={"idle": "1h"})
    both, kafka = stack.topics, stack.config.kafka
    records = [event("impression", 0), event("impression", 10 * DAY)]
    for topics in (both[:1], both):
        stack.configure(kafka=replace(kafka, topics=tuple(topics)))
        stack.topics, running = topics[-1:], stack.start_roles()
        stack.send(records)
        stack.await_count("events", 2 * len(topics))
        stack.stop(*running)
    manifest = stack.drain("--close-windows").manifest()
    assert (stack.count("samples"), manifest.rejected) == (2, 1)


def test_a_fast_device_does_not_make_a_backlog_late(stack_with):
    stack = stack_with(partitions=[1], tasks={"click": {"window": "10m"}})
    times = [n * SECOND + HOUR * (n % 100 == 49) for n in range(500)]
    stack.send([event("impression", ts, f"u{n}") for n, ts in enumerate(times)])
    stack.finish(stack.start("--role", "ingest", "--drain", before=small_batches))
    manifest = stack.drain(roles=["features", "trainer"]).manifest()
    assert (manifest.rejected, manifest.late) == (0, 0)


def test_an_open_transaction_holds_the_clock(stack_with):
    stack = stack_with(partitions=[1], **QUICK)
    running = stack.start_roles()
    stack.send([event("impression", 0)])
    producer = KafkaProducer(bootstrap_servers=stack.address, transactional_id=stack.topics[0])
    producer.init_transactions()
    with stack.frozen(running[0]):
        producer.begin_transaction()
        stack.produce(producer, [event("click", 100)])
    stack.await_count("events", 1)
    time.sleep(3)
    producer.commit_transaction()
    producer.close()
    stack.await_count("samples", 1)
    assert (rows(stack.run, "SELECT click FROM samples"), stack.run.manifest().late) == ([(1,)], 0)


def small_batches():
    ingest._MOST_AHEAD, agent._MOST_RECORDS = 100, 50


def test_a_source_far_ahead_of_another_is_left_on_the_broker(stack_with, shop_records, closed_run):
    stack = stack_with(partitions=[1, 1], time={"idle": "1h"})
    fast, slow = stack.topics
    stack.topics = [fast]
    stack.send(shop_records[::2])
    running = [stack.start("--role", "ingest", before=small_batches)]
    running += stack.start_roles(roles=["features", "trainer"])
    stack.await_count("events", 1)
    time.sleep(1)
    assert stack.count("events") <= 100
    stack.topics = [slow]
    stack.send(shop_records[1::2])
    assert_counted_once(stack, running, shop_records, closed_run)


def test_closing_after_a_silence_leaves_no_early_sample_behind(stack_with):
    tasks = {"click": {"window": "0.1s"}}
    stack = stack_with(partitions=[1], tasks=tasks, time={"lateness": "3s", "idle": "1s"})
    stack.send([event("impression", 0)])
    [ingest] = stack.start_roles(roles=["ingest"])
    plan = eventually(lambda: Plan.read(stack.run.path), "the run is planned")
    waited = (START + 100) * 1000
    eventually(lambda: ProgressFiles(stack.run.path, plan).progress.floor > waited, "it has waited")
    stack.stop(ingest)
    stack.drain(roles=["ingest", "features"])
    assert rows(stack.drain("--close-windows"), "SELECT user_id FROM samples") == [("ann",)]
