from contextlib import ExitStack

import pytest

import nearline
from tests.nearline.live.stacks import Stack
from tests.nearline.replays import config, write_log


@pytest.fixture
def stack_with(broker, tmp_path):
    with ExitStack() as stacks:
        yield lambda address=broker.address, **options: stacks.enter_context(
            Stack(address, tmp_path / "stack", **options)
        )


@pytest.fixture
def stack(stack_with):
    return stack_with()


@pytest.fixture(scope="session")
def closed_run(shop_records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("closed")
    log = write_log(folder / "log.jsonl", shop_records)
    return nearline.replay(log, folder / "run", config(), close_windows=True).run
