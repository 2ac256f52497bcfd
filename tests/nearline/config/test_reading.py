import json
from pathlib import Path

import pytest

from nearline import Config, load_config
from nearline.config import from_plain, to_plain, with_tables
from stream.duration import DAY, MINUTE, SECOND
from stream.errors import ConfigError
from stream.events import Task

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.toml"))

CONTRACT = """
seed = 0

[tasks.click]
window = "10m"
[tasks.stay]
window = "10m"
after = "click"
min_value = 20
[tasks.purchase]
window = "3d"
after = "click"

[features]
user = ["segment"]
item = ["category"]
context = ["page"]
numeric = ["price"]
scenario = "page"

[time]
lateness = "5s"
idle = "10s"

[lifecycle]
window = "7d"
period = "1d"

[models.main]
backbone = "ple"
funnel = "esmm"
interest = "mean"
scenario = "none"
weighting = "stan"
cold_start = "none"
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.toml").write_text(text)
        return load_config(tmp_path / "config.toml")

    return load


def test_the_public_contract_loads_and_shows_the_defaults(load):
    config, default = load(CONTRACT), Config()
    assert config.tasks == {
        "click": Task(10 * MINUTE),
        "stay": Task(10 * MINUTE, "click", 20),
        "purchase": Task(3 * DAY, "click"),
    }
    assert config.features.categorical == ("segment", "category", "page")
    assert (config.features.numeric, config.features.scenario) == (("price",), "page")
    assert (config.time.lateness, config.feature_settings.wait) == (5 * SECOND, 10 * MINUTE)
    for part in ("seed", "time", "lifecycle", "models"):
        assert getattr(config, part) == getattr(default, part)


def test_a_configs_tasks_replace_both_default_ones(load):
    assert load("").tasks == {"click": Task(10 * MINUTE), "purchase": Task(3 * DAY, "click")}
    assert list(load('tasks.like.window = "1h"').tasks) == ["like"]


def test_a_task_may_be_written_before_its_parent(load):
    config = load('tasks.buy = { window = "1d", after = "tap" }\ntasks.tap.window = "1m"')
    assert list(config.layout.tasks) == ["tap", "buy"]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_survives_being_stored_as_json(path):
    config = load_config(path)
    assert from_plain(json.loads(json.dumps(to_plain(config)))) == config


def test_a_tables_path_starts_at_the_configs_folder(load, tmp_path):
    mapping = load('input.users.path = "u.csv"\ninput.items.path = "{log_dir}/i.csv"').input
    assert mapping.users.path == str(tmp_path.resolve() / "u.csv")
    assert mapping.items.path == "{log_dir}/i.csv"


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("sead = 1", "seed"),
        ("[feature]", "features"),
        ('tasks.click.windw = "1m"', "window"),
        ('time.latenes = "1s"', "lateness"),
        ("models.main.learningrate = 0.1", "learning_rate"),
        ('models.main.weighting = "stann"', "stan"),
        ('lifecycle.conversion = "purchases"', "purchase"),
        ('input.columns.userid = "uid"', "user_id"),
        ('input.labels.click = { colum = "c" }', "column"),
    ],
)
def test_an_unknown_name_suggests_the_nearest(load, text, nearest):
    with pytest.raises(ConfigError, match=f"did you mean '{nearest}'"):
        load(text)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("seed = -1", "seed"),
        ("seed = true", "seed"),
        ("shards = 0", "shards"),
        ("time = 5", r"\[time\]"),
        ("[tasks]", "tasks"),
        ("[models]", "models"),
        ("[tasks.click]", r"tasks\.click\.window"),
        ("tasks.click.window = 600", r"tasks\.click\.window"),
        ('tasks.click.window = "ten minutes"', r"tasks\.click\.window.*ten minutes"),
        ('tasks.click.window = "0s"', r"tasks\.click.*window"),
        ('tasks.click = { window = "1m", min_value = nan }', r"tasks\.click.*min_value"),
        ('tasks.click = { window = "1m", after = "view" }', r"tasks\.click\.after.*view"),
        ('tasks.click = { window = "1m", after = "click" }', "circle.*click"),
        ('tasks.impression.window = "1m"', r"tasks\.impression"),
        ('tasks."add to cart".window = "1m"', "add to cart"),
        ('features.user = "segment"', r"features\.user"),
        ('features.user = ["Click"]', "features.*Click"),
        ('features = { user = ["age"], numeric = ["age"] }', "features.*age"),
        ('features.scenario = "page"', "scenario.*page"),
        ('lifecycle.window = "36h"', "lifecycle.*window"),
        ('models.backbone = "ple"', r"models\.backbone"),
        ('models.main.backbone = "forest"', r"models\.main\.backbone.*forest"),
        ("models.main.learning_rate = nan", r"models\.main.*learning_rate"),
        ("models.main.expert_layers = []", r"models\.main.*expert_layers"),
        ('trainer.device = "gpu"', "device.*gpu"),
        ('bandits.category = "brand"', r"bandits\.category.*brand"),
        ("checkpoints.keep = 1", "checkpoints.*keep"),
        ("input.labels.click = 1", r"input\.labels\.click"),
        ("seed = 0\nseed 1", "line 2"),
    ],
)
def test_a_bad_value_is_named_with_its_file(load, text, named):
    with pytest.raises(ConfigError, match=rf"config\.toml: .*{named}"):
        load(text)


def test_a_file_of_some_tables_changes_only_the_settings_that_it_names(tmp_path):
    stored = from_plain({"tasks": {"like": {"window": "1m"}}, "bandits": {"half_life": "1d"}})
    path = tmp_path / "serve.toml"
    path.write_text('seed = 5\nserving.blend.like = 2\nbandits.policy = "ucb"')
    changed = with_tables(stored, path, ("serving", "bandits"))
    assert (changed.seed, changed.serving.blend, changed.bandits.policy) == (0, {"like": 2}, "ucb")
    assert changed.bandits.half_life == stored.bandits.half_life
    path.write_text('bandit.policy = "ucb"')
    with pytest.raises(ConfigError, match=r"serve\.toml.*did you mean 'bandits'"):
        with_tables(stored, path, ("bandits",))
