"""Bad records go to `rejected`. Anything else that is wrong ends in a clear error, soon."""

import socket
import time
from dataclasses import replace

import pytest

from nearline.live.plan import Plan
from stream.kafka.local import free_port
from tests.nearline.live.stacks import eventually
from tests.nearline.replays import (
    DAY,
    START,
    accounted,
    assert_same,
    countable,
    event,
    rows,
    write_log,
)


def test_bad_records_are_rejected_and_the_stream_goes_on(stack, shop_records, shop_run):
    bad = [
        b"{oops",
        b"",
        None,
        b"\xff\xfe",
        b"[1]",
        event("impression", 0, page="x" * 3_000_000),
        event("impression", 0) | {"ts": "soon"},
        event("impression", int(time.time() * 1000) - START + DAY),
        event("wishlist", 0),
    ]
    mixed = [*shop_records[:500], *bad, *shop_records[500:]]
    stack.send(mixed, compression_type="gzip", max_request_size=4_000_000)
    assert_same(stack.drain(), shop_run, but=("rejected", "counts"))
    assert accounted(stack.run) == countable(mixed)
    rejected = rows(stack.run, "SELECT source, raw FROM rejected")
    assert len(rejected) == len(bad)
    assert all(source.partition(":")[0] in stack.topics for source, _ in rejected)
    assert "{oops" in [raw for _, raw in rejected]
    assert "rejected" in stack.output


def test_an_unreachable_broker(stack):
    stack.address = f"127.0.0.1:{free_port()}"
    assert f"cannot reach Kafka at {stack.address}" in stack.refusal()
    assert not stack.run.path.exists()


def test_a_server_that_never_answers(stack):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        stack.address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "cannot reach Kafka" in stack.refusal()


def test_a_missing_topic_which_is_not_created(stack):
    missing = f"{stack.topics[0]}.typo"
    stack.configure(kafka=replace(stack.config.kafka, topics=(*stack.topics, missing)))
    assert f"has no topic {missing}" in stack.refusal()
    with stack.admin() as admin:
        assert missing not in admin.list_topics()


def test_a_session_timeout_that_the_broker_refuses(stack_with):
    stack = stack_with(kafka={"session_timeout": "5d"})
    assert "InvalidSessionTimeout" in stack.refusal("--role", "ingest")


def test_offsets_that_have_left_retention_unless_the_gap_is_accepted(stack_with, shop_records):
    stack = stack_with(partitions=[1])
    stack.send(shop_records[:300])
    stack.drain()
    stack.send(shop_records[300:400])
    stack.delete_records(stack.topics[0])
    stack.send(shop_records[400:500])
    said = stack.refusal("--drain")
    assert f"offsets 300 to 399 of {stack.topics[0]}:0 have left retention" in said
    kept = shop_records[:300] + shop_records[400:500]
    assert accounted(stack.drain("--accept-gap")) == countable(kept)


def test_offsets_that_leave_retention_under_way(stack_with, shop_records):
    stack = stack_with(partitions=[1, 1], time={"idle": "1h"})
    [ingest] = stack.start_roles(roles=["ingest"])
    stack.send(shop_records[:100])
    eventually(lambda: any((stack.run.path / "live").glob("ingest/*.json")), "ingest has begun")
    with stack.frozen(ingest):
        # The fetch that is under way has to return empty first.
        time.sleep(0.5)
        stack.send(shop_records[100:200])
        stack.delete_records(stack.topics[0])
    stack.finish(ingest, status=1)
    assert f"no longer holds the offsets to be read next ({stack.topics[0]}:0" in stack.output


def test_the_runs_own_topics_past_retention_or_deleted(stack, shop_records):
    stack.send(shop_records[:100])
    stack.drain(roles=["ingest", "features"])
    plan = Plan.read(stack.run.path)
    stack.delete_records(plan.feed)
    assert f"{plan.feed}:0 at 0" in stack.refusal("--drain")
    with stack.admin() as admin:
        admin.delete_topics([plan.journal])
        eventually(lambda: plan.journal not in admin.list_topics())
    assert "does not have the run's own topics" in stack.refusal()


def test_a_topic_made_anew_is_not_read_from_the_old_offsets(stack_with, shop_records):
    stack = stack_with(partitions=[1])
    stack.send(shop_records[:100])
    stack.drain()
    with stack.admin() as admin:
        admin.delete_topics(stack.topics)
        eventually(lambda: stack.topics[0] not in admin.list_topics())
        admin.create_topics({stack.topics[0]: {"num_partitions": 1}}, wait_for_metadata=True)
    stack.send(shop_records[100:400])
    assert "was deleted and made anew" in stack.refusal("--drain")
    assert accounted(stack.drain("--accept-gap")) == countable(shop_records[:400])


def test_a_change_of_config_and_a_replay_into_a_live_run(stack, command, tmp_path):
    stack.drain()
    log = write_log(tmp_path / "log.jsonl", [event("impression", 0)])
    assert "learns from Kafka" in command("replay", log, "--out", stack.run.path).err
    stack.configure(shards=3)
    assert "cannot follow a change of shards" in stack.refusal()


def logins(secure):
    login = {"USERNAME": secure.user, "PASSWORD": secure.password}
    trusting = {"CA_FILE": secure.ca_file}
    return {
        "SCRAM over TLS": (secure.sasl_ssl, login | trusting | {"MECHANISM": "SCRAM-SHA-512"}),
        "PLAIN in the clear": (secure.sasl_plaintext, login | {"PROTOCOL": "SASL_PLAINTEXT"}),
        "mutual TLS": (
            secure.mutual_tls,
            trusting | {"CERT_FILE": secure.cert_file, "KEY_FILE": secure.key_file},
        ),
    }


def log_in(stack, address, variables):
    stack.address = address
    stack.environment = {f"NEARLINE_KAFKA_{name}": str(each) for name, each in variables.items()}


@pytest.mark.parametrize("way", ["SCRAM over TLS", "PLAIN in the clear", "mutual TLS"])
def test_secured_brokers_are_read_and_no_secret_is_kept(
    way, stack_with, secure_broker, shop_records
):
    stack = stack_with(secure_broker.address)
    stack.send(shop_records[:200])
    log_in(stack, *logins(secure_broker)[way])
    assert accounted(stack.drain()) == countable(shop_records[:200])
    files = [path for path in stack.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if secure_broker.password.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("change", "expected"),
    [({"PASSWORD": "hunter2"}, "refused the credentials"), ({"CA_FILE": ""}, "CERTIFICATE_VERIFY")],
)
def test_wrong_credentials_and_untrusted_brokers(change, expected, stack_with, secure_broker):
    stack = stack_with(secure_broker.address)
    address, variables = logins(secure_broker)["SCRAM over TLS"]
    log_in(stack, address, variables | change)
    said = stack.refusal()
    assert expected in said
    assert "hunter2" not in said
