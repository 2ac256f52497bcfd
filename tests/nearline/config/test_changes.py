import re
import tomllib

import pytest

from nearline import Config
from nearline.config import check_changes, from_plain
from stream.errors import ConfigError
from tests.nearline.replays import DAY, SECOND, event, rows

CLICK = 'tasks.click.window = "10m"\n'


def parsed(text):
    return from_plain(tomllib.loads(text))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("seed = 1", "seed (from 0 to 1)"),
        ("shards = 255", "shards"),
        (CLICK, 'tasks (from ["click", "purchase"] to ["click"])'),
        (CLICK + 'tasks.purchase = { window = "4d", after = "click" }', "tasks.purchase.window"),
        (CLICK + 'tasks.purchase.window = "3d"', "tasks.purchase.after"),
        ('features.context = ["page"]', "features.context"),
        ('time.lateness = "1m"', 'time.lateness (from "5s" to "1m")'),
        ('time.wait = "1m"', "time.wait"),
        ('lifecycle.period = "12h"', "lifecycle.period"),
        ("[models.main]\n[models.other]", "models"),
        ('models.main.weighting = "fixed"', "models.main.weighting"),
        ("models.main.expert_layers = [3]", "models.main.expert_layers"),
        ('bandits.reward = "purchase"', "bandits.reward"),
    ],
)
def test_a_change_that_stored_state_cannot_follow_is_refused_by_name(text, named):
    with pytest.raises(ConfigError, match=re.escape(named)):
        check_changes(Config(), parsed(text), mid_replay=False)


def test_every_refused_change_is_named_at_once_and_no_allowed_one():
    with pytest.raises(ConfigError, match=r"seed.*shards") as refusal:
        check_changes(Config(), parsed("seed = 1\nshards = 9\ntrainer.threads = 2"), False)
    assert "threads" not in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        'checkpoints = { every = "1h", keep = 5 }',
        'trainer = { batch_size = 7, tick = "1m", device = "cpu", threads = 2 }',
        "models.main = { learning_rate = 0.01, admit_after = 1, embedding_memory_mb = 1 }",
        "bandits.prior_strength = 2",
        'bandits = { policy = "ucb", c = 1, epsilon = 0.5, decay = 9, commit_after = 1 }',
        "bandits = { item_share = 0.3, user_share = 0, depth = 4 }",
        'input.time_zone = "Asia/Shanghai"',
        'time = { idle = "1m", wait = "600s" }',
        'bandits.reward = "click"',
        'lifecycle = { click = "click", conversion = "purchase" }',
    ],
)
def test_an_allowed_change_or_a_default_spelled_out_is_taken(learn, text):
    learn([event("impression", 0)], settings=Config())
    run = learn([event("click", SECOND), event("impression", DAY)], settings=parsed(text))
    assert from_plain(run.manifest().config) == parsed(text) != Config()
    assert rows(run, "SELECT click FROM samples") == [(1,)]
