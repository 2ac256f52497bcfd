"""The alerts through a whole replay, with a model that learns."""

import numpy as np

import nearline
from tests.nearline.replays import config, rows
from tests.trainers.worlds import DAY, SECOND, START, write_log


def test_purchases_that_stop_following_the_item_are_laid_on_purchases(tmp_path):
    random, size = np.random.default_rng(0), 4000
    ts, item = START + np.sort(random.integers(0, 8 * DAY, size)), random.integers(0, 8, size)
    click = random.random(size) < np.where(item < 4, 0.8, 0.4)
    chance = np.where(ts > START + 6 * DAY, 0.5, np.where(item % 2, 0.9, 0.1))
    labels = {
        "click": (click, ts + 1),
        "buy": (click & (random.random(size) < chance), ts + SECOND),
    }
    shown = {"ts": ts, "user_id": random.integers(0, 300, size), "item_id": item}
    tasks = {"click": {"window": "10m"}, "buy": {"window": "10m", "after": "click"}}
    settings = config(tasks=tasks, features={}, models={"main": {"weighting": "fixed"}})
    log = write_log(tmp_path / "log.parquet", shown, labels)
    run = nearline.replay(log, tmp_path / "run", settings).run

    query = "SELECT kind, epoch_ms(ts), detail FROM alerts WHERE subject = 'main'"
    [(kind, raised, detail)] = rows(run, query)
    assert kind == "auc_decay" and 6 * DAY < raised - START <= 7.1 * DAY
    assert "buy given click had an AUC" in detail and ", click had" not in detail
