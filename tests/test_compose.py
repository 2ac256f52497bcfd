"""docker-compose.yml as Compose reads it, and its commands as processes: no engine is needed."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
from kafka import KafkaConsumer, TopicPartition

import nearline
from stream.kafka.local import HOST, LocalBroker, free_port
from tests.brokers import running, unavailable
from tests.nearline.prometheus.scrapes import scrape, total
from tests.nearline.webhook.receivers import Receiver

ROOT = Path(__file__).parents[1]
ROLES = ("ingest", "features", "trainer", "trainer-gpu")
PATIENCE = 180


def services(*options, **variables):
    if not (compose := shutil.which("docker-compose")):
        unavailable("docker-compose is not on the PATH; conda-forge has it")
    command = [compose, "--env-file", os.devnull, *options, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))["services"]


@pytest.fixture(scope="module")
def every_service():
    return services("--profile", "*")


def test_a_profile_swaps_the_trainer_for_one_with_a_gpu():
    cpu, gpu = services(), services("--profile", "gpu")
    assert (cpu.keys() - gpu.keys(), gpu.keys() - cpu.keys()) == ({"trainer"}, {"trainer-gpu"})
    assert gpu["trainer-gpu"]["command"] == cpu["trainer"]["command"]
    [device] = gpu["trainer-gpu"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]


def test_only_loopback_reaches_the_stack(every_service):
    ports = [port for service in every_service.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in every_service.values())


def test_nothing_runs_as_root_and_the_user_owns_the_volumes(every_service):
    dockerfile = (ROOT / "Dockerfile").read_text()
    user = re.findall(r"^USER (\S+)", dockerfile, re.MULTILINE)[-1]
    owned = re.search(rf"install -d -o {user} -g {user} (.*)", dockerfile)[1].split()
    for service in every_service.values():
        assert service.get("user", user if "build" in service else "root") not in ("root", "0")
        if "build" in service:
            assert {volume["target"] for volume in service["volumes"]} <= set(owned)


def test_state_is_on_named_volumes_and_the_roles_share_the_run(every_service):
    def volume(service, path):
        [found] = [v for v in service["volumes"] if Path(path).is_relative_to(v["target"])]
        assert found["type"] == "volume"
        return found["source"], path, found.get("read_only", False)

    def given(option):
        roles = [every_service[name] for name in ROLES]
        return {volume(r, r["command"][r["command"].index(option) + 1]) for r in roles}

    kafka = every_service["kafka"]
    assert volume(kafka, kafka["environment"]["KAFKA_LOG_DIRS"])[0] == "kafka"
    assert given("--out") == {("runs", "/runs/shop", False)}
    assert given("--config") == {volume(every_service["ingest"], "/shop/config.toml")}
    for name in ("setup", "traffic"):
        assert volume(every_service[name], "/shop") == ("shop", "/shop", False)
    assert given("--token-file") == {("shop", "/shop/token", True)}
    for reader in (every_service["serve"], every_service["monitor"]):
        assert volume(reader, reader["command"][2]) == ("runs", "/runs/shop", True)
        assert volume(reader, reader["command"][-1]) == ("shop", "/shop/token", True)


@pytest.mark.parametrize("name", ["kafka", "serve", "monitor", *ROLES])
def test_a_lasting_service_is_watched_restarted_and_given_time_to_save(every_service, name):
    service = every_service[name]
    assert service["healthcheck"]["test"]
    assert service["restart"] == "unless-stopped"
    assert re.fullmatch(r"\d+m\d+s", service["stop_grace_period"])


class Stack(ExitStack):
    """Each container is a process, with its paths under `folder` and its ports on loopback."""

    def __init__(self, folder, **variables):
        super().__init__()
        self.folder = folder
        self.ports = {port: free_port() for port in ("19092", "9092", "9093", "8000", "8050")}
        self.metrics_ports = defaultdict(free_port)  # by container
        self.services = services(**variables)
        self.address = self.moved("kafka:19092")
        self.containers = {}
        programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment = os.environ | {"PATH": programs}

    def moved(self, text, container=""):
        places = {"tmp": self.folder / container / "tmp"}
        text = re.sub(
            r"(?<![\w/])/(runs|shop|tmp|var)\b",
            lambda found: str(places.get(found[1], self.folder / found[1])),
            text,
        )
        if text == "9400":
            return str(self.metrics_ports[container])
        text = str({"0.0.0.0": HOST, **self.ports}.get(text, text))
        ports = "|".join(self.ports)
        return re.sub(rf"[\w.]*:({ports})\b", lambda found: f"{HOST}:{self.ports[found[1]]}", text)

    def start_kafka(self):
        """With the service's own settings, named as the image's script names them."""
        broker = LocalBroker(self.folder / "kafka", self.ports["19092"])
        for name, value in self.services["kafka"]["environment"].items():
            setting = name.removeprefix("KAFKA_").lower().replace("_", ".")
            broker.settings[setting] = self.moved(value)
        self.enter_context(running(broker))

    def start(self, name):
        service = self.services[name]
        for replica in range(service.get("deploy", {}).get("replicas", 1)):
            container = f"{name}-{replica}"
            (self.folder / container / "tmp").mkdir(parents=True, exist_ok=True)
            command = [self.moved(word, container) for word in service["command"]]
            environment = self._environment | service.get("environment", {})
            process = subprocess.Popen(command, env=environment, cwd=self.folder)
            self.enter_context(process)
            self.callback(process.kill)
            self.containers[container] = process

    def finish(self, name):
        self.start(name)
        assert self.containers.pop(f"{name}-0").wait(PATIENCE) == 0

    def is_healthy(self, container):
        kind, check = self.services[container.partition("-")[0]]["healthcheck"]["test"]
        assert kind == "CMD-SHELL"
        command = ["sh", "-c", self.moved(check, container)]
        return subprocess.run(command, env=self._environment, capture_output=True).returncode == 0

    def rank(self, token):
        address, request = self.moved("http://serve:8000/rank"), {"items": ["i1", "i2"]}
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.post(address, json=request, headers=headers, trust_env=False, timeout=PATIENCE)

    def count(self, view):
        query = ["sql", self.moved("/runs/shop"), f"SELECT count(*) AS n FROM {view}"]
        command = ["nearline", *query, "--format", "csv"]
        done = subprocess.run(command, env=self._environment, capture_output=True)
        return None if done.returncode else int(done.stdout.split()[-1])

    def published(self):
        with closing(KafkaConsumer(bootstrap_servers=self.address)) as consumer:
            numbers = consumer.partitions_for_topic("impressions")
            ends = consumer.end_offsets([TopicPartition("impressions", n) for n in numbers])
        return sum(ends.values())

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert [name for name, each in self.containers.items() if each.poll() is not None] == []
            assert time.monotonic() < deadline
            time.sleep(1)


def test_the_services_learn_and_serve_the_shop_and_a_second_start_publishes_nothing(tmp_path):
    small = {"SHOP_USERS": "40", "SHOP_ITEMS": "30", "SHOP_DAYS": "1", "SHOP_SPEED": "40000"}
    with (
        Receiver() as receiver,
        Stack(tmp_path, **small, FEATURE_WORKERS="2", NEARLINE_WEBHOOK=receiver.url) as stack,
    ):
        stack.start_kafka()
        stack.finish("setup")
        assert not stack.is_healthy("trainer-0")
        # Before any traffic, as Compose may start them.
        for name in ("ingest", "features", "trainer"):
            stack.start(name)
        assert len(stack.containers) == 4
        stack.until(lambda: all(map(stack.is_healthy, stack.containers)))
        assert not stack.is_healthy("serve-0")
        stack.start("serve")
        stack.start("monitor")
        stack.finish("traffic")
        stack.until(lambda: stack.count("samples") and stack.is_healthy("serve-0"))
        token = Path(stack.moved("/shop/token")).read_text().strip()
        stack.until(lambda: stack.rank(token).is_success)
        assert stack.rank("another").status_code == 401

        stack.until(lambda: stack.is_healthy("monitor-0"))
        ports = stack.metrics_ports | {"monitor-0": stack.ports["8050"]}
        assert [scrape(f"{HOST}:{port}").status_code for port in ports.values()] == [401] * 5
        for container, metric in {
            "ingest-0": "nearline_ingest_records_total",
            "features-1": "nearline_kafka_contact_timestamp_seconds",
            "trainer-0": "nearline_events_total",
            "monitor-0": "nearline_events_total",
        }.items():
            assert total(scrape(f"{HOST}:{ports[container]}", token).text, metric) > 0
        nearline.rollback(
            stack.moved("/runs/shop"), stack.rank(token).json()["release"], trainer=True
        )
        stack.until(lambda: "rolled_back-1 notice" in receiver.told)

        published = stack.published()
        stack.finish("setup")
        stack.finish("traffic")
        assert stack.published() == published > 0
        assert Path(stack.moved("/shop/token")).read_text().strip() == token

        for process in stack.containers.values():
            process.terminate()
        assert [process.wait(PATIENCE) for process in stack.containers.values()] == [0] * 6
        assert receiver.told.count("rolled_back-1 notice") == 1
        assert stack.count("rejected") == 0

        long_ago = time.time() - 120
        os.utime(stack.moved("/tmp/in-touch", "trainer-0"), (long_ago, long_ago))
        assert not stack.is_healthy("trainer-0")
