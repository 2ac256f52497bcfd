from unittest.mock import patch

import pytest

import nearline
from nearline.monitor.dashboard import Dashboard
from nearline.monitor.server import make_app
from nearline.training import Training
from stream.duration import DAY, HOUR
from tests.nearline.monitor.hostile import HOSTILE, MODEL, SENTENCE, made_hostile
from tests.nearline.replays import START, config, write_log
from tests.nearline.serving.servers import answering
from trainers.trainer import Trainer


@pytest.fixture(scope="session")
def hostile_run(shop_records, tmp_path_factory):
    """The shop, with markup in every name, rejects, lag and alerts. Tests only read it."""
    folder, summarise = tmp_path_factory.mktemp("hostile"), Trainer.summarise

    def with_alerts(trainer, parts, complete):
        summarise(trainer, parts, complete)
        if "planted" not in trainer.alerts.of_kind("stage_drift"):
            ts = 1000 * START + 2 * DAY
            trainer.alerts.open(ts, "stage_drift", SENTENCE, "planted")
            trainer.alerts.open(ts + HOUR, "lag", HOSTILE[0])
            trainer.alerts.resolve(ts + 2 * HOUR, "lag", HOSTILE[1])

    topics = {HOSTILE[2]: {"lag_records": 5, "silent_seconds": 90.0}}
    standing, lag = Training._standing, {"lag_seconds": 12.0, "lag_records": 5, "topics": topics}
    log = write_log(folder / "<img src=x>.jsonl", made_hostile(shop_records))
    settings = config(models={MODEL: {}, "plain": {"weighting": "fixed"}})
    with (
        patch.object(Trainer, "summarise", with_alerts),
        patch.object(Training, "_standing", lambda it: standing(it) | lag),
    ):
        return nearline.replay(log, folder / "<b>run", settings).run


@pytest.fixture
def served():
    """Puts a run's dashboard behind a port in this process, and yields a client."""

    def served(run, token=None, port=0):
        return answering(make_app(Dashboard(run), token), port)

    return served
