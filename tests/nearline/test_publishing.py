import gzip
import json
import os
import signal
import time
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from threading import Timer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kafka import KafkaConsumer, TopicPartition

import nearline
from nearline.config import from_plain
from stream.duration import HOUR, NEVER, SECOND
from stream.errors import ConfigError, InputError
from stream.events import ARCHIVE
from stream.kafka import producer
from stream.kafka.access import Access
from stream.kafka.cluster import LAST, BrokerError, Cluster
from stream.logs.messages import MessageDecoder
from stream.logs.reader import LogReader
from stream.logs.sources import find_sources
from tests.nearline.replays import write_log

NOW = 1_767_225_600
TYPES = ("impression", "click", "purchase")


def settings(**tables):
    """With topics of its own, which imply the usual three types."""
    topics = {f"{kind}-{uuid.uuid4().hex}": kind for kind in TYPES}
    return {"kafka": {"topics": list(topics), "types": topics}} | tables


def received(address, topics):
    with Cluster(Access.of(address)) as cluster:
        ends = cluster.offsets(cluster.topics(topics), LAST)
    consumer = KafkaConsumer(
        bootstrap_servers=address, auto_offset_reset="earliest", fetch_max_wait_ms=10
    )
    consumer.assign([TopicPartition(*where) for where in ends])
    records = []
    while len(records) < sum(ends.values()):
        records += [record for each in consumer.poll(1000).values() for record in each]
    consumer.close()
    return records


@pytest.fixture
def send(broker):
    def send(logs, given=None, **options):
        given = given or settings()
        result = nearline.publish(logs, broker.address, given, **{"partitions": 1} | options)
        records = received(broker.address, given["kafka"]["topics"])
        assert sum(result.sent.values()) == len(records)
        return records

    return send


def shown(seconds, **more):
    return {"type": "impression", "user_id": "u", "item_id": "i", "ts": NOW + seconds} | more


def mixed_formats(folder):
    lines = [json.dumps(shown(n, user_id=2**70 + n)) for n in range(20)]
    lines += ['{"item_id": "untyped", "ts": 1767225600}', "{broken", "\ufeff" + lines[0]]
    lines += [json.dumps(shown(0, ts=ts)) for ts in (5, NOW * 1000, 500_000_000, "soon")]
    (folder / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode() + b"\n\xff"))
    (folder / "page=home").mkdir()
    (folder / "page=home" / "b.csv").write_text(
        'An export\nUser ID,item_id,TS,price\n007,"a,b",1000000000,NaN\n7.0,i,5,1.5\n{},i\n'
    )
    write_log(folder / "page=home" / "c.jsonl", [{"item_id": "i", "ts": 9}] * 2)
    table = {
        "type": ["click", "impression", "impression"],
        "user_id": [2**63 - 1, None, 7],
        "item_id": [7.0, 1e20, 1e-5],
        "ts": pa.array([NOW * 10**6 + 1] * 3, pa.timestamp("us", "Asia/Tokyo")),
        "price": pa.array([0.1, np.nan, np.inf], pa.float32()),
        "page": [[1.5, np.nan], [0.1], None],
        "release": [Decimal("1.50")] * 3,
        "half": pa.array(np.ones(3, np.float16)),
    }
    pq.write_table(pa.table(table), folder / "d.parquet")
    untyped = json.dumps({"item_id": "i", "ts": NOW})
    archived = [["t"] * 4, [0] * 4, range(4), ["click", "user", None, None], [untyped] * 3 + [""]]
    pq.write_table(pa.table(archived, schema=ARCHIVE), folder / "e.parquet")
    return {"keep_repeats": True, "time_zone": "Asia/Shanghai"}


def european_slates(folder):
    (folder / "a.csv").write_text(
        "who;shown;at;price;clicked;bought\n"
        '007;["a","b"];1767225600,25;5,5|19,9;b;["0","1767225700,5"]\n'
        "u2;a|b;02.01.2026 08:00;1,5|NA;;\n"
        "u3;a|b;1767225601;1.500|2;;\n"
        "u4;a|b;1767225602;1|5;z;\n"
    )
    (folder / "b.csv").write_text(
        "who;shown;at;price;clicked;bought\nu5;a;03.01.2026 08:00;1;a;\nu6;a;1767225600;1;;\n"
        + "u7;a;5;1;;\n" * 3
    )
    return {
        "columns": {"user_id": "who", "item_id": "shown", "ts": "at"},
        "slates": {"separator": "|", "per_item": ["price"]},
        "labels": {
            "click": {"column": "clicked", "ids": True},
            "purchase": {"column": "bought", "time": "bought"},
        },
        "decimal": ",",
        "time_format": "%d.%m.%Y %H:%M",
    }


@pytest.mark.parametrize("write", [mixed_formats, european_slates])
def test_published_records_give_the_events_and_rejects_of_their_files(write, send, tmp_path):
    given = settings(input=write(tmp_path), features={"context": ["page"], "numeric": ["price"]})
    config, latest = from_plain(given), int(time.time() * SECOND) + HOUR
    mapping, layout, sources = config.input, config.layout, find_sources([tmp_path], config.input)
    with LogReader(sources, mapping, layout, tmp_path / "_", earliest=NEVER, latest=latest) as log:
        events = [event for batch in log.batches(100) for event in batch.to_pylist()]
        reasons = [reason for batch in log.rejected() for reason in batch["reason"].to_pylist()]
    records = send(tmp_path, given)
    decoded = MessageDecoder(mapping, layout, None).decode(
        [record.value for record in records],
        [(record.topic, config.kafka.types[record.topic], 1) for record in records],
        NEVER,
        latest,
        lambda: pa.array([f"{r.topic}:{r.partition}:{r.offset}" for r in records]),
    )
    assert len(events) > 5 and len(reasons) > 2
    assert sorted(decoded.events.to_pylist(), key=str) == sorted(events, key=str)
    assert sorted(decoded.records["reason"].drop_null().to_pylist()) == sorted(reasons)


def test_a_record_has_all_the_columns_of_its_row_under_their_own_names(send, tmp_path):
    when = datetime(2026, 1, 1, tzinfo=UTC)
    row = {"userId": "007", "Item": 2**60, "TS": when, "tags": ["a"], "w": 0.5, "geo": {"x": 1}}
    (tmp_path / "type=click").mkdir()
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "type=click" / "a.parquet")
    [record] = send(tmp_path)
    del row["geo"]
    assert json.loads(record.value) == row | {
        "TS": "2026-01-01 00:00:00+00",
        "geo.x": 1,
        "type": "click",
    }
    assert record.key == b"007"
    assert abs(record.timestamp / 1000 - time.time()) < 60


@pytest.mark.parametrize("knows_tasks", [True, False])
def test_a_shop_is_sent_in_time_order_by_type_and_user(knows_tasks, shop_records, send, tmp_path):
    tasks = {name: {"window": "10m", "after": "click"} for name in ("stay", "cart", "purchase")}
    given = settings(**{"tasks": {"click": {"window": "10m"}} | tasks} if knows_tasks else {})
    records = send(write_log(tmp_path / "log.jsonl", shop_records[::-1]), given, partitions=3)
    assert sorted(r.value.decode() for r in records) == sorted(map(json.dumps, shop_records))
    topics, homes, times = {}, {}, {}
    for record in records:
        event = json.loads(record.value)
        topics.setdefault(event["type"], set()).add(given["kafka"]["types"][record.topic])
        assert record.key == (event["user_id"].encode() if "user_id" in event else None)
        assert homes.setdefault(record.key or object(), record.partition) == record.partition
        times.setdefault((record.topic, record.partition), []).append(event["ts"])
    others = {"click" if knows_tasks else "impression"}
    assert topics == {name: {name} for name in TYPES} | {
        "user": {"impression"},
        "item": {"impression"},
        "stay": others,
        "cart": others,
    }
    assert set(homes.values()) == {0, 1, 2}
    assert all(each == sorted(each) for each in times.values())


def test_speed_paces_records_but_not_across_decades(send, tmp_path):
    log = [shown(0, ts="1971-01-01"), shown(0), shown(50), shown(100), shown(0, ts="2199-01-01")]
    records = send(write_log(tmp_path / "log.jsonl", [*log, shown(0, ts=None)]), speed=100)
    seconds = [(record.timestamp - records[0].timestamp) / 1000 for record in records]
    assert seconds == pytest.approx([0, 0, 0, 0.5, 1, 1], abs=0.25)


def test_a_row_too_large_for_its_topic_is_reported_and_sent_as_a_note(broker, tmp_path):
    given = settings()
    topics = given["kafka"]["topics"]
    with Cluster(Access.of(broker.address)) as cluster:
        cluster.create(topics, 1, configs={"max.message.bytes": "20000"})
    sizes = [9000] * 5 + [15_000, 600_000]
    rows = [shown(n, note=os.urandom(size).hex()) for n, size in enumerate(sizes)]
    log = write_log(tmp_path / "log.jsonl", rows)
    assert nearline.publish(log, broker.address, given).oversized == [f"{log}:6", f"{log}:7"]
    values = [json.loads(record.value) for record in received(broker.address, topics)]
    assert values[:5] == rows[:5]
    assert [value["nearline_rejected"] for value in values[5:]] == [
        "record too large for its topic",
        "record of over 1 MB",
    ]


def test_a_log_with_no_readable_time_is_refused_once_the_topics_exist(broker, tmp_path):
    given, sound = settings(), write_log(tmp_path / "sound.jsonl", [shown(0)])
    causes = {"item_id,time\n": "did you mean 'time'", "item_id,ts\n": "'1/2/26'.*time_format"}
    for header, cause in causes.items():
        (tmp_path / "log.csv").write_text(header + "i,1/2/26\n" * 10)
        with pytest.raises(InputError, match=cause):
            nearline.publish([sound, tmp_path / "log.csv"], broker.address, given, partitions=2)
    with Cluster(Access.of(broker.address)) as cluster:
        ends = cluster.offsets(cluster.topics(given["kafka"]["topics"]), LAST)
    assert list(ends.values()) == [0] * 6


@pytest.mark.parametrize("option", [{"speed": 0}, {"speed": float("nan")}, {"partitions": 0}])
def test_senseless_options_are_refused(option, broker):
    with pytest.raises(ConfigError, match=next(iter(option))):
        nearline.publish("log.jsonl", broker.address, settings(), **option)


@pytest.fixture
def after_a_round(monkeypatch):
    def after_a_round(act):
        def send_and_act(self, records, send=producer.Producer.send):
            send(self, records)
            self.flush()
            act()

        monkeypatch.setattr(producer.Producer, "send", send_and_act)

    return after_a_round


def test_ctrl_c_says_how_far_it_got(broker, tmp_path, after_a_round):
    log, given = write_log(tmp_path / "log.jsonl", [shown(0), shown(0), shown(3600)]), settings()
    after_a_round(Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start)
    with pytest.raises(KeyboardInterrupt, match=r"after 2 of 3 records \(2 to impression"):
        nearline.publish(log, broker.address, given, speed=1)
    assert len(received(broker.address, given["kafka"]["topics"])) == 2


def test_the_command_prints_what_it_sent(broker, command, tmp_path):
    topic = uuid.uuid4().hex
    (tmp_path / "run.toml").write_text(f'[kafka]\ntopics = ["{topic}"]')
    log = write_log(tmp_path / "log.jsonl", [shown(0), shown(1, note="x" * 2**21)])
    done = command("publish", log, "--brokers", broker.address, "--config", tmp_path / "run.toml")
    assert (done.status, done.out) == (0, f"Sent 2 records to {topic}\n")
    assert f"{log}:2" in done.err


def test_it_logs_in_as_the_environment_says(secure_broker, tmp_path, monkeypatch):
    monkeypatch.setenv("NEARLINE_KAFKA_USERNAME", secure_broker.user)
    monkeypatch.setenv("NEARLINE_KAFKA_PASSWORD", secure_broker.password)
    monkeypatch.setenv("NEARLINE_KAFKA_CA_FILE", str(secure_broker.ca_file))
    log = write_log(tmp_path / "log.jsonl", [shown(0)])
    assert sum(nearline.publish(log, secure_broker.sasl_ssl, settings()).sent.values()) == 1


def test_a_broker_that_goes_away_is_an_error(own_broker, tmp_path, monkeypatch, after_a_round):
    def kill():
        own_broker.kill()
        monkeypatch.setattr(producer, "_PATIENCE", 1)

    after_a_round(kill)
    log = write_log(tmp_path / "log.jsonl", [shown(n) for n in range(20_000)])
    with pytest.raises(BrokerError, match=r"stopped taking records.* 8,192 of 20,000 records"):
        nearline.publish(log, own_broker.address)
