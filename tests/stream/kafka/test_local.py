import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors

from stream.kafka import local
from stream.kafka.local import LocalBroker, LocalBrokerError, MissingToolError
from tests.brokers import running, unavailable


@pytest.fixture(scope="module")
def tools():
    try:
        local._java(), local._jars()
    except MissingToolError as error:
        unavailable(str(error))


@pytest.fixture
def command(tmp_path, capfd):
    """`make kafka` and `make kafka-stop`, on a port and in a folder of the test's own."""
    broker = LocalBroker(tmp_path / "a földer")

    def command(action):
        status = local.main([action, f"--port={broker.port}", f"--folder={broker.folder}"])
        return status, "".join(capfd.readouterr())

    command.broker = broker
    yield command
    broker.kill()


def topics(address, **access):
    with closing(KafkaAdminClient(bootstrap_servers=address, **access)) as admin:
        return admin.list_topics()


def read(address, topic, count):
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=uuid.uuid4().hex,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        session_timeout_ms=2000,
        heartbeat_interval_ms=500,
        consumer_timeout_ms=30_000,
    )
    with closing(consumer):
        return [next(consumer).value for _ in range(count)]


def test_committed_transactions_outlast_a_stop_and_a_kill(own_broker):
    producer = KafkaProducer(bootstrap_servers=own_broker.address, transactional_id="writer")
    with closing(producer):
        producer.init_transactions()
        for value, end in [
            (b"lost", producer.abort_transaction),
            (b"kept", producer.commit_transaction),
        ]:
            producer.begin_transaction()
            producer.send("events", value).get(30)
            end()
    for end in (own_broker.stop, own_broker.kill):
        end()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((local.HOST, own_broker.port))
        own_broker.start()
    with pytest.raises(LocalBrokerError, match="already running"):
        own_broker.start()
    assert read(own_broker.address, "events", 1) == [b"kept"]


def test_start_twice_keeps_the_broker_and_stop_drops_only_its_data(tools, command):
    broker = command.broker
    start = ["-m", "stream.kafka.local", "start", f"--port={broker.port}", "--folder"]
    said = subprocess.check_output([sys.executable, *start, broker.folder], text=True)
    assert f"ready on {broker.address}" in said
    assert topics(broker.address) == []
    pid = broker.pid

    status, said = command("start")
    assert (status, broker.pid) == (0, pid)
    assert "already running" in said

    (broker.folder / "notes.txt").touch()
    assert command("stop") == (0, "Kafka is stopped, and its data dropped\n")
    assert broker.pid is None
    assert [file.name for file in broker.folder.parent.rglob("*.*")] == ["notes.txt"]


def test_a_stale_pid_file_gets_no_process_killed(command):
    command.broker.folder.mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (command.broker.folder / "kafka.pid").write_text(str(bystander.pid))
        assert command("stop") == (0, "Kafka is not running\n")
    assert bystander.returncode == 0


def test_a_port_in_use_is_named(tools, command):
    with socket.create_server((local.HOST, command.broker.port)):
        status, said = command("start")
    assert status == 1
    assert f"{command.broker.address} is in use" in said


def test_a_setting_that_kafka_refuses_is_named(tools, tmp_path):
    with pytest.raises(LocalBrokerError, match=r"num\.io\.threads"):
        LocalBroker(tmp_path, settings={"num.io.threads": "many"}).start()


@pytest.mark.parametrize(
    ("version", "complaint"),
    [(None, "needs Java 17"), ("1.8.0", 'says: version "1.8.0"'), ("21.0.2", "mvn is not on")],
)
def test_a_missing_tool_is_named(command, tmp_path, monkeypatch, version, complaint):
    if version:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho 'version \"{version}\"' >&2\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(local, "HOME", tmp_path)
    status, said = command("start")
    assert status == 1
    assert complaint in said


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_without_java_tests_skip_except_in_ci(tmp_path, monkeypatch, ci, outcome):
    for name, value in {"PATH": str(tmp_path), "JAVA_HOME": "", "CI": ci}.items():
        monkeypatch.setenv(name, value)
    either = pytest.skip.Exception, pytest.fail.Exception
    with pytest.raises(either, match="needs Java") as raised, running(LocalBroker(tmp_path)):
        pass
    assert raised.type is outcome.Exception


def test_a_broker_needs_no_maven_again_and_dies_with_its_killed_owner(tools, tmp_path):
    for program in (local._java(), shutil.which("sh")):
        (tmp_path / Path(program).name).symlink_to(program)
    script = f"from stream.kafka.local import *; b = LocalBroker({str(tmp_path)!r}); b.start()"
    broker = LocalBroker(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-uc", f"{script}; print(b.pid); input()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PATH": str(tmp_path)},
    ) as owner:
        assert int(owner.stdout.readline()) == broker.pid
        owner.kill()
    deadline = time.monotonic() + 10
    while broker.pid and time.monotonic() < deadline:
        time.sleep(0.05)
    survivor = broker.pid
    broker.kill()
    assert survivor is None


@pytest.mark.parametrize("protocol", ["SASL_SSL", "SASL_PLAINTEXT"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_the_secure_broker_checks_passwords(secure_broker, protocol, mechanism):
    address = getattr(secure_broker, protocol.lower())
    access = {
        "security_protocol": protocol,
        "ssl_cafile": str(secure_broker.ca_file),
        "sasl_mechanism": mechanism,
        "sasl_plain_username": secure_broker.user,
    }
    assert topics(address, **access, sasl_plain_password=secure_broker.password)
    with pytest.raises(errors.KafkaError):
        topics(address, **access, sasl_plain_password="wrong", bootstrap_timeout_ms=500)


def test_the_secure_broker_asks_for_a_certificate(secure_broker):
    access = {"security_protocol": "SSL", "ssl_cafile": str(secure_broker.ca_file)}
    files = {"ssl_certfile": secure_broker.cert_file, "ssl_keyfile": secure_broker.key_file}
    assert topics(secure_broker.mutual_tls, **access, **files)
    with pytest.raises(errors.KafkaError):
        topics(secure_broker.mutual_tls, **access, bootstrap_timeout_ms=500)
