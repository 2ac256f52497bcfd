"""A run with topics of its own on a real broker, and its roles as processes."""

import json
import os
import random
import signal
import sys
import time
import uuid
from contextlib import contextmanager
from dataclasses import replace

from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

import nearline
from nearline.cli import main
from nearline.config import to_plain
from nearline.live.roles import ROLES
from tests.nearline.processes import CONTEXT
from tests.nearline.replays import config, rows

PATIENCE = 120


def eventually(condition, what="", seconds=PATIENCE):
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, f"after {seconds} s, still not: {what}"
        time.sleep(0.1)
    return result


def _toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items() if v is not None)
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value)


def _command(arguments, output, environment, before):
    with output.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(environment)
    if before:
        before()
    sys.exit(main(arguments))


class Stack:
    def __init__(self, address, folder, partitions=(3, 2, 1), kafka=None, **tables):
        self.address, self.folder, self.run = address, folder, nearline.Run(folder / "live-run")
        self.topics = [f"{name}.{uuid.uuid4().hex[:8]}" for name in "abc"[: len(partitions)]]
        self.partitions = dict(zip(self.topics, partitions, strict=True))
        self.environment, self.processes = {}, []
        self._rng = random.Random(0)
        folder.mkdir(parents=True, exist_ok=True)
        self.configure(
            config(kafka={"topics": self.topics, "session_timeout": "3s"} | (kafka or {}), **tables)
        )
        with self.admin() as admin:
            shapes = {topic: {"num_partitions": n} for topic, n in self.partitions.items()}
            admin.create_topics(shapes, wait_for_metadata=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.join()
        print(self.output)

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.address)

    def delete_records(self, topic, partition=0):
        with self.admin() as admin:
            admin.delete_records({TopicPartition(topic, partition): -1})

    def configure(self, settings=None, **changes):
        self.config = replace(settings or self.config, **changes)
        lines = (f"{name} = {_toml(value)}\n" for name, value in to_plain(self.config).items())
        (self.folder / "config.toml").write_text("".join(lines))

    def send(self, records, **options):
        """With no keys, to random partitions of random topics. Bytes go as they are."""
        producer = KafkaProducer(bootstrap_servers=self.address, linger_ms=20, **options)
        self.produce(producer, records)
        producer.close()

    def produce(self, producer, records, stamped=False):
        receipts = []
        for record in records:
            topic = self._rng.choice(self.topics)
            value = json.dumps(record).encode() if isinstance(record, dict) else record
            partition = self._rng.randrange(self.partitions[topic])
            key = b"gone" if value is None else None
            stamp = record["ts"] if stamped else None
            receipts.append(producer.send(topic, value, key, None, partition, stamp))
        producer.flush()
        assert all(receipt.succeeded() for receipt in receipts)

    def arguments(self, *more):
        where = ["--brokers", self.address, "--out", self.run.path]
        return [*map(str, ["run", *where, "--config", self.folder / "config.toml", *more])]

    def start(self, *more, before=None):
        return self.launch(self.arguments(*more), before)

    def launch(self, command, before=None):
        arguments = ([*map(str, command)], self.folder / "output.txt", self.environment, before)
        process = CONTEXT.Process(target=_command, args=arguments)
        process.start()
        self.processes.append(process)
        return process

    def start_roles(self, *more, roles=ROLES):
        return [self.start("--role", role, *more) for role in roles]

    @contextmanager
    def frozen(self, *processes):
        for process in processes:
            os.kill(process.pid, signal.SIGSTOP)
        yield
        for process in processes:
            os.kill(process.pid, signal.SIGCONT)

    def finish(self, *processes, status=0):
        for process in processes:
            process.join(PATIENCE)
            assert process.exitcode == status

    def stop(self, *processes):
        for process in processes:
            os.kill(process.pid, signal.SIGTERM)
        self.finish(*processes)

    def drain(self, *more, roles=ROLES):
        self.finish(*self.start_roles("--drain", *more, roles=roles))
        return self.run

    def refusal(self, *more):
        """What the command says, as it must, within 30 s."""
        said, started = len(self.output), time.monotonic()
        self.finish(self.start(*more), status=1)
        assert time.monotonic() - started < 30
        assert "Traceback" not in self.output[said:]
        return self.output[said:]

    @property
    def output(self):
        path = self.folder / "output.txt"
        return path.read_text() if path.exists() else ""

    def count(self, view):
        """As of the latest checkpoint."""
        if not any((self.run.path / "checkpoints").glob("0*")):
            return 0
        return rows(self.run, f"SELECT count(*) FROM {view}")[0][0]

    def await_count(self, view, least):
        eventually(lambda: self.count(view) >= least, f"{least} rows in {view}")
