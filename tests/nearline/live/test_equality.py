"""Live equals replay. Predictions that are equal to the bit show that the features are."""

import json
import random
import time
from dataclasses import replace

import msgspec
import pytest
from kafka import KafkaProducer

import nearline
from tests.nearline.replays import SECOND, assert_same, config, event, rows, write_log


def test_the_supervised_command_gives_what_replay_does(stack, shop_records, closed_run, command):
    stack.send(shop_records)
    done = command(*stack.arguments("--drain", "--close-windows"))
    assert (done.status, "Where every event went" in done.out) == (0, True), done.err
    assert_same(stack.run, closed_run)


@pytest.mark.parametrize("workers", [1, 3])
def test_any_number_of_workers_does(workers, stack_with, shop_records, learn):
    stack = stack_with(shards=4)
    # Out of order, but by less than the lateness.
    rng = random.Random(workers)
    stack.send(sorted(shop_records, key=lambda event: event["ts"] + rng.randrange(5 * SECOND)))
    roles = ["trainer", *["features", "ingest"] * workers]
    assert_same(stack.drain(roles=roles), learn(shop_records, settings=config(shards=4)))
    assert stack.run.manifest().late == 0


def test_so_do_roles_run_one_after_another_on_two_halves(stack, shop_records, shop_run, closed_run):
    half = len(shop_records) // 2
    for part in (shop_records[:half], shop_records[half:]):
        stack.send(part)
        for role in ("ingest", "features", "trainer"):
            stack.drain(roles=[role])
    assert_same(stack.run, shop_run)
    for _ in range(2):
        assert_same(stack.drain("--close-windows"), closed_run)


def test_every_codec_is_read_and_only_committed_transactions(stack, shop_records, shop_run):
    size = len(shop_records) // 5 + 1
    parts = [shop_records[at : at + size] for at in range(0, len(shop_records), size)]
    for codec, part in zip(("gzip", "snappy", "lz4", "zstd"), parts, strict=False):
        stack.send(part, compression_type=codec)
    producer = KafkaProducer(bootstrap_servers=stack.address, transactional_id=stack.topics[0])
    producer.init_transactions()
    aborted = [event | {"user_id": "never"} for event in parts[4]]
    abort, commit = producer.abort_transaction, producer.commit_transaction
    for records, end in ((aborted, abort), (parts[4], commit), (aborted, abort)):
        producer.begin_transaction()
        stack.produce(producer, records)
        end()
    producer.begin_transaction()
    stack.produce(producer, aborted)
    assert_same(stack.drain(), shop_run)
    producer.abort_transaction()
    producer.close()


def test_a_compacted_topic_is_read_past_the_markers_of_its_transactions(stack):
    topic = f"{stack.topics[0]}.compacted"
    configs = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}
    configs |= {"segment.ms": "100", "delete.retention.ms": "1"}
    with stack.admin() as admin:
        shape = {"num_partitions": 1, "configs": configs}
        admin.create_topics({topic: shape}, wait_for_metadata=True)
    stack.configure(kafka=replace(stack.config.kafka, topics=(topic,)))
    values = [json.dumps(event("impression", n)).encode() for n in range(12)]
    # The run seeks to the first record and looks on to the first event. The marker lies between.
    plain = KafkaProducer(bootstrap_servers=stack.address)
    plain.send(topic, b"no event", key=b"first").get()
    # The second producer's start aborts the first one's transaction. Compaction then empties its
    # marker, but keeps it as the producer's last batch.
    dead, successor = (
        KafkaProducer(bootstrap_servers=stack.address, transactional_id=topic) for _ in range(2)
    )
    dead.init_transactions()
    dead.begin_transaction()
    dead.send(topic, values.pop(), b"aborted").get()
    successor.init_transactions()
    for value in values:
        time.sleep(0.4)
        plain.send(topic, value, key=value).get()
    for producer in (dead, successor, plain):
        producer.close(timeout=0)
    # The look for a gap after a history reads with the other client.
    first = json.loads(values[0]) | {"segment": "s", "category": "c", "page": "p", "price": 1}
    nearline.replay(write_log(stack.folder / "first.jsonl", [first]), stack.run.path, stack.config)
    stack.drain("--close-windows")
    assert stack.count("samples") == len(values)


def test_partitions_added_under_way_are_read(stack, shop_records, closed_run):
    half = len(shop_records) // 2
    stack.configure(time=config(time={"idle": "1h"}).time)
    stack.send(shop_records[:half])
    running = stack.start_roles()
    stack.await_count("events", half)
    with stack.admin() as admin:
        admin.create_partitions({stack.topics[2]: 4})
        admin.wait_for_topics(stack.topics)
    stack.partitions[stack.topics[2]] = 4
    stack.send(shop_records[half:])
    stack.await_count("events", len(shop_records))
    stack.stop(*running)
    assert_same(stack.drain("--close-windows"), closed_run, but=("predictions", "counts"))


def test_the_archive_replays_to_the_same_run(stack, shop_records, tmp_path):
    stack.send([*shop_records[:100], b"{oops", *shop_records[100:]])
    live = stack.drain()
    again = nearline.replay(live.path / "lake" / "events", tmp_path / "again", stack.config).run
    assert_same(again, live)
    assert live.manifest().rejected == 1


def test_mapped_rows_and_tables_are_read_as_from_files(stack_with, shop_records, learn, tmp_path):
    clicked = {(e["impression_id"], e["item_id"]) for e in shop_records if e["type"] == "click"}
    shown = [event for event in shop_records if event["type"] == "impression"]
    records = [
        {
            "who": {"id": event["user_id"]},
            "item_id": event["item_id"],
            "at": event["ts"] / 1000,
            "clicked": (event["impression_id"], event["item_id"]) in clicked,
            "after": 1500,
        }
        for event in shown
    ]
    items = [
        {"item_id": item, "category": f"{name} {len(item)}", "valid_from": since}
        for item in sorted({event["item_id"] for event in shown})
        for name, since in (("old", None), ("new", shown[len(shown) // 2]["ts"]))
    ]
    table = write_log(tmp_path / "items.csv", [*items, {"item_id": "x", "valid_from": "soon"}])
    mapping = {
        "columns": {"user_id": "who.id", "ts": "at"},
        "labels": {"click": {"column": "clicked", "delay": "after"}},
        "items": {"path": str(table), "valid_from": "valid_from"},
    }
    tasks = {"click": {"window": "10m"}}
    stack = stack_with(input=mapping, tasks=tasks, features={"item": ["category"]})
    stack.send(records)
    assert_same(stack.drain("--close-windows"), learn(records, settings=stack.config, close=True))
    assert rows(stack.run, "SELECT DISTINCT category[:3] FROM samples ORDER BY 1") == [
        ("new",),
        ("old",),
    ]
    assert rows(stack.run, "SELECT source FROM rejected") == [(f"{table}:{len(items) + 2}",)]


def test_a_decoder_reads_binary_records_and_topics_imply_types(
    stack_with, shop_records, shop_run, tmp_path, monkeypatch
):
    (tmp_path / "packed.py").write_text(
        "import msgspec\n"
        "def decode(value, topic):\n"
        "    print('chatter')\n"
        "    return msgspec.msgpack.decode(value)\n"
    )
    monkeypatch.chdir(tmp_path)
    stack = stack_with(partitions=[2, 1], kafka={"decoder": "packed:decode"})
    shown, other = stack.topics
    stack.configure(kafka=replace(stack.config.kafka, types={shown: "impression"}))
    untyped = [each | {"type": None} for each in shop_records if each["type"] == "impression"]
    typed = [each for each in shop_records if each["type"] != "impression"]
    for stack.topics, records in (([shown], untyped), ([other], typed)):
        stack.send(map(msgspec.msgpack.encode, records))
    stack.finish(stack.start("--drain"))
    assert_same(stack.run, shop_run)


def test_published_logs_do(stack, shop_records, closed_run, tmp_path):
    nearline.publish(write_log(tmp_path / "log.csv", shop_records), stack.address, stack.config)
    assert_same(stack.drain("--close-windows"), closed_run)
