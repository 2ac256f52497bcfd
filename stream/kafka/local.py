"""One Apache Kafka node on loopback, without Docker: for development, tests and benchmarks.

python -m stream.kafka.local start|stop [--port 9092] [--folder .kafka/broker]
"""

import argparse
import base64
import fcntl
import hashlib
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from stream.errors import NearlineError

HOST = "127.0.0.1"
HOME = Path(__file__).resolve().parents[2] / ".kafka"

_POM = Path(__file__).with_name("pom.xml")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_OLDEST_JAVA = 17
_START_SECONDS, _STOP_SECONDS = 120, 30
_READY = "Kafka Server started"

_JAVA_OPTIONS = (
    "-Xmx768m",
    # The optimising compiler and a parallel collector would take the cores that clients need.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # which logs `_READY`
)
_SETTINGS: dict[str, object] = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "offsets.topic.num.partitions": 2,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "num.network.threads": 2,
    "num.io.threads": 2,
    "background.threads": 2,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.cleaner.backoff.ms": 250,
    # A start and a graceful stop each wait for a heartbeat or two.
    "broker.heartbeat.interval.ms": 250,
    # A start after a kill waits for the dead node's session to run out.
    "broker.session.timeout.ms": 3000,
}


class LocalBrokerError(NearlineError):
    """The local broker cannot be fetched or started."""


class MissingToolError(LocalBrokerError):
    """Java or Maven is not installed."""


class LocalBroker:
    """A KRaft node that keeps its data and its log in `folder`.

    `settings` are server properties, and may be changed between starts. The node ends with the
    process that started it, however that ends, unless it is started `detached`.

        with LocalBroker(folder) as broker:
            KafkaProducer(bootstrap_servers=broker.address)
    """

    def __init__(
        self,
        folder: str | Path,
        port: int | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self.folder = Path(folder).resolve()
        self.port = free_port() if port is None else port
        self.address = f"{HOST}:{self.port}"
        self.log = self.folder / "kafka.log"
        self._data = self.folder / "kafka-data"
        self._properties = self.folder / "kafka.properties"
        self._pid_file = self.folder / "kafka.pid"
        controller = f"{HOST}:{free_port()}"
        self.settings = {
            **_SETTINGS,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self._data,
            **(settings or {}),
        }
        self._children: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int | None:
        """Of the node that runs in the folder, whoever started it.

        A node holds a lock on its pid file, so a number left by a dead one is never believed.
        """
        with suppress(FileNotFoundError), self._pid_file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
        return None

    def start(self, detached: bool = False) -> None:
        """Return when the node is ready. It keeps the data that the folder has."""
        java = [_java(), *_JAVA_OPTIONS, "-cp", str(_jars() / "*")]
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._pid_file.open("a") as pid_file:
            try:
                fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LocalBrokerError(f"a broker is already running in {self.folder}") from None
            pid_file.truncate(0)
            if not _is_free(self.port):
                raise LocalBrokerError(f"{self.address} is in use by another program")
            self._prepare(java)
            with self.log.open("w") as log:
                node = self._spawn(
                    [*java, "kafka.Kafka", str(self._properties)],
                    stdin=subprocess.DEVNULL,
                    output=log.fileno(),
                    keep=(pid_file.fileno(),),
                )
            pid_file.write(str(node.pid))
        try:
            if not detached:
                # The pipe closes when this process ends, even by SIGKILL.
                self._spawn(["sh", "-c", f"read _; kill -9 {node.pid}"], stdin=subprocess.PIPE)
            self._await_ready(node)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down in good order, or by force if that takes too long."""
        self._end(signal.SIGTERM)
        self.kill()

    def kill(self) -> None:
        """End as in a crash."""
        self._end(signal.SIGKILL)
        while self._children:
            with self._children.pop() as child:
                child.kill()

    def drop(self) -> None:
        """Kill the node and delete its files, but no others that the folder has."""
        self.kill()
        with suppress(FileNotFoundError):
            shutil.rmtree(self._data)
        for file in (self.log, self._properties, self._pid_file):
            file.unlink(missing_ok=True)

    def _prepare(self, java: list[str]) -> None:
        lines = (f"{name}={_property(value)}\n" for name, value in self.settings.items())
        self._properties.write_text("".join(lines))
        if not (self._data / "meta.properties").exists():
            # Kafka's ids are UUIDs in base64. One that began with "-" would be taken for an option.
            cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            options = ["--config", str(self._properties), f"--cluster-id={cluster}"]
            _run("formatting Kafka's folder", *java, "kafka.tools.StorageTool", "format", *options)

    def _spawn(
        self,
        command: list[str],
        stdin: int,
        output: int = subprocess.DEVNULL,
        keep: tuple[int, ...] = (),
    ) -> subprocess.Popen[bytes]:
        child = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=output,
            stderr=output,
            pass_fds=keep,
            start_new_session=True,  # out of reach of a terminal's Ctrl-C and hang-up
        )
        self._children.append(child)
        return child

    def _await_ready(self, node: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while _READY not in (said := self.log.read_text(errors="replace")):
            if node.poll() is not None or time.monotonic() > deadline:
                raise LocalBrokerError(f"Kafka did not start. From {self.log}:\n{_gist(said)}")
            time.sleep(0.05)

    def _end(self, number: int) -> None:
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline = time.monotonic() + _STOP_SECONDS
        while self.pid and time.monotonic() < deadline:
            time.sleep(0.02)


# Below the ports that outgoing connections get, one of which could take a stopped broker's.
_PORTS = range(20000, 32768)
_handed_out: set[int] = set()


def free_port() -> int:
    """One that nothing listens on, and that this process has not been given before."""
    while (port := random.SystemRandom().choice(_PORTS)) in _handed_out or not _is_free(port):
        pass
    _handed_out.add(port)
    return port


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    need = f"Kafka needs Java {_OLDEST_JAVA} or newer (on Debian: apt install default-jre-headless)"
    if not java:
        raise MissingToolError(f"{need}, and there is none in JAVA_HOME or on the PATH")
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', said)
    if not version or int(version[1]) < _OLDEST_JAVA:
        raise MissingToolError(f"{need}, but {java} says: {said.strip()}")
    return java


def _jars() -> Path:
    jars = HOME / f"jars-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:8]}"
    if jars.exists():
        return jars
    if not (maven := shutil.which("mvn")):
        raise MissingToolError(
            "Kafka is fetched with Maven (on Debian: apt install maven), and mvn is not on the PATH"
        )
    print("Fetching Apache Kafka with Maven", file=sys.stderr)
    HOME.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        fetched = Path(scratch, "jars")
        options = ["-DincludeScope=runtime", f"-DoutputDirectory={fetched}"]
        _run("fetching Kafka", maven, "-B", "-q", "-f", str(_POM), _COPY_JARS, *options)
        try:
            fetched.rename(jars)
        except OSError:
            if not jars.exists():  # otherwise another process was quicker
                raise
    return jars


def _run(purpose: str, *command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise LocalBrokerError(f"{purpose} failed:\n{_gist(done.stdout + done.stderr)}")


def _gist(output: str) -> str:
    """The end of a Java program's output, without the frames of its stack traces."""
    return "\n".join([line for line in output.splitlines() if not line.startswith("\t")][-12:])


def _property(value: object) -> str:
    """As Java reads it: in Latin-1, with escapes for UTF-16 units."""
    units = memoryview(str(value).encode("utf-16")).cast("H")[1:]
    return "".join(chr(u) if 32 <= u < 127 and chr(u) != "\\" else f"\\u{u:04x}" for u in units)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m stream.kafka.local",
        description="Start an empty Apache Kafka in the background, or stop it and drop its data.",
    )
    parser.add_argument("action", choices=["start", "stop"])
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--folder", type=Path, default=HOME / "broker")
    given = parser.parse_args(arguments)
    if not 0 < given.port < 65536:
        parser.error("--port must be from 1 to 65535")
    broker = LocalBroker(given.folder, given.port)
    try:
        print(_start(broker) if given.action == "start" else _stop(broker))
    except (LocalBrokerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _start(broker: LocalBroker) -> str:
    if not broker.pid:
        broker.drop()
        broker.start(detached=True)
        return f"Kafka is ready on {broker.address}. Its log is {broker.log}"
    if _is_free(broker.port):
        raise LocalBrokerError(
            f"a broker is running in {broker.folder}, but not on {broker.address}: stop it first"
        )
    return f"Kafka is already running on {broker.address}, and keeps its data"


def _stop(broker: LocalBroker) -> str:
    was_running = broker.pid
    broker.drop()
    return "Kafka is stopped, and its data dropped" if was_running else "Kafka is not running"


if __name__ == "__main__":
    sys.exit(main())
