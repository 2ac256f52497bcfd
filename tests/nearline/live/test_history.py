"""A replayed run goes on from Kafka."""

import time

import pytest
from kafka import KafkaProducer, TopicPartition

import nearline
from tests.nearline.live.stacks import eventually
from tests.nearline.replays import (
    DAY,
    HOUR,
    MINUTE,
    START,
    TASKS,
    accounted,
    assert_same,
    countable,
    event,
    write_log,
)


def until(records, time):
    return sum(record["ts"] < START + time for record in records)


def replay(stack, records):
    log = write_log(stack.folder / f"history-{len(records)}.jsonl", records)
    nearline.replay(log, stack.run.path, stack.config)


def recent(records):
    """Within Kafka's retention."""
    shift = int(time.time() * 1000) - START - 6 * DAY
    return [record | {"ts": record["ts"] + shift} for record in records]


def send_stamped(stack, records):
    producer = KafkaProducer(bootstrap_servers=stack.address)
    stack.produce(producer, records, stamped=True)
    producer.close()


def test_with_its_open_windows_as_if_all_had_been_one_log(stack, shop_records, closed_run):
    cut = next(n for n in range(900, 2000) if shop_records[n]["type"] == "click")
    replay(stack, shop_records[:cut])
    stack.send(shop_records[cut:])
    assert_same(stack.drain("--close-windows"), closed_run)


def test_an_overlap_is_learned_once_however_far_back_it_goes(stack, shop_records, closed_run):
    cut = until(shop_records, 4 * DAY)
    replay(stack, shop_records[:cut])
    stack.send(shop_records)
    run = stack.drain("--close-windows")
    assert_same(run, closed_run, but=["tallies"])
    assert run.manifest().overlap > 0
    assert accounted(run) + run.manifest().overlap == countable(shop_records[:cut] + shop_records)


def test_the_topics_are_sought_by_time(stack_with, shop_records, learn):
    stack = stack_with(partitions=[1])
    records, cut = recent(shop_records), until(shop_records, 3 * DAY)
    replay(stack, records[:cut])
    send_stamped(stack, records)
    assert_same(stack.drain(), learn(records), but=["tallies"])
    ends = {each["type"]: each["ts"] for each in records[:cut]}
    first_end = min(ends[kind] for kind in ("impression", *TASKS))
    assert stack.count("events") == sum(each["ts"] >= first_end - HOUR for each in records)


def test_impressions_that_a_longer_log_of_purchases_outlasts_are_not_skipped(stack, shop_records):
    records = recent(shop_records)
    end, later = until(shop_records, 2 * DAY), until(shop_records, 3 * DAY)
    replay(stack, records[:end] + [e for e in records[end:later] if e["type"] == "purchase"])
    send_stamped(stack, records)
    stack.drain("--close-windows")
    shown = {(e["impression_id"], e["item_id"]) for e in records if e["type"] == "impression"}
    assert stack.count("samples") == len(shown)


def test_unless_they_are_too_old_to_be_taken_which_is_a_gap(stack_with):
    stack = stack_with(features={})
    records = [event("impression", n * HOUR) for n in range(200)]
    replay(stack, [*records[:50], event("purchase", 190 * HOUR)])
    stack.send(records)
    assert "it can take no impression from before 2026-01-05 22:00" in stack.refusal("--drain")


def test_with_repeats_kept_the_overlap_ends_with_the_last_row_and_not_its_label(stack_with):
    labels = {"click": {"column": "clicked", "delay": "after"}}
    tasks = {"click": {"window": "1d"}}
    stack = stack_with(input={"keep_repeats": True, "labels": labels}, features={}, tasks=tasks)
    shown = [event("impression", n * MINUTE, clicked=n == 9, after=HOUR) for n in range(100)]
    replay(stack, shown[:10])
    stack.send(shown)
    overlap = stack.drain("--close-windows").manifest().overlap
    assert (stack.count("samples"), overlap) == (100, 10)


@pytest.mark.parametrize("cause", ["never sent", "deleted"])
def test_a_gap_is_refused_until_it_is_filled(cause, stack_with, shop_records, closed_run):
    stack = stack_with(partitions=[1])
    end = until(shop_records, 2 * DAY)
    start = until(shop_records, 4 * DAY) if cause == "never sent" else end + 30
    replay(stack, shop_records[:end])
    if cause == "deleted":
        stack.send(shop_records[:start])
        with stack.admin() as admin:
            admin.delete_records({TopicPartition(stack.topics[0], 0): -1})
    stack.send(shop_records[start:])
    assert "there is a gap: the run's history ends at 2026-01-0" in stack.refusal("--drain")
    replay(stack, shop_records[end : start + 1])
    assert_same(stack.drain("--close-windows"), closed_run, but=["tallies"])


def test_or_accepted(stack, shop_records):
    end, start = until(shop_records, DAY), until(shop_records, 4 * DAY)
    replay(stack, shop_records[:end])
    stack.send(shop_records[start:])
    kept = shop_records[:end] + shop_records[start:]
    assert accounted(stack.drain("--accept-gap")) == countable(kept)


def test_a_gap_is_also_seen_on_topics_that_were_empty(stack, shop_records):
    replay(stack, shop_records[: until(shop_records, DAY)])
    stack.drain()
    waiting = stack.start()
    eventually(lambda: "waits for the first record" in stack.output)
    stack.send(shop_records[until(shop_records, 4 * DAY) :])
    stack.finish(waiting, status=1)
    assert "there is a gap" in stack.output
