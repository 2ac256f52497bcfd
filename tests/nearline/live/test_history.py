"""A replayed run goes on from Kafka."""

import time

import pytest
from kafka import KafkaProducer, TopicPartition

import nearline
from tests.nearline.live.stacks import eventually
from tests.nearline.replays import DAY, HOUR, START, accounted, assert_same, countable, write_log


def until(records, time):
    return sum(record["ts"] < START + time for record in records)


def replay(stack, records):
    log = write_log(stack.folder / f"history-{len(records)}.jsonl", records)
    nearline.replay(log, stack.run.path, stack.config)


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
    shift = int(time.time() * 1000) - START - 6 * DAY
    records = [record | {"ts": record["ts"] + shift} for record in shop_records]
    cut = until(shop_records, 3 * DAY)
    replay(stack, records[:cut])
    producer = KafkaProducer(bootstrap_servers=stack.address)
    stack.produce(producer, records, stamped=True)
    producer.close()
    assert_same(stack.drain(), learn(records), but=["tallies"])
    from_an_hour_before = sum(each["ts"] >= records[cut - 1]["ts"] - HOUR - 1 for each in records)
    assert stack.count("events") == from_an_hour_before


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
