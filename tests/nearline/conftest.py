import json
from typing import NamedTuple

import pytest

import nearline
from nearline.cli import main
from tests.nearline.replays import config, write_log


@pytest.fixture(scope="session")
def shop_records(tmp_path_factory):
    """Five days of a tiny shop, sorted by time, with repeats, organic events and late purchases."""
    shop = nearline.Shop(users=30, items=30, days=5, seed=3)
    log = nearline.simulate(tmp_path_factory.mktemp("shop"), shop, "jsonl").log
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture(scope="session")
def shop_run(shop_records, tmp_path_factory):
    """The records replayed in one go. Tests only read it."""
    folder = tmp_path_factory.mktemp("whole")
    log = write_log(folder / "log.jsonl", shop_records)
    return nearline.replay(log, folder / "run", config()).run


@pytest.fixture
def learn(tmp_path):
    """Replays each list of records in turn into one run, and returns the run."""

    def learn(*parts, settings=None, out="run", close=False):
        for part in parts:
            log = write_log(tmp_path / f"log-{len(list(tmp_path.glob('log-*')))}.jsonl", part)
            closing = close and part is parts[-1]
            done = nearline.replay(log, tmp_path / out, settings or config(), close_windows=closing)
        return done.run

    return learn


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capfd):
    """Runs `nearline` in this process, where a traceback is an exception that fails the test."""

    def command(*arguments):
        capfd.readouterr()
        status = main([str(each) for each in arguments])
        return Finished(status, *capfd.readouterr())

    return command
