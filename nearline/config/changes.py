"""Which settings a stored run can follow a change of."""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from nearline.config.reading import to_plain
from nearline.config.schema import Config
from stream.duration import Duration
from stream.errors import ConfigError

_FREE = (
    "alerts.*",
    "checkpoints.*",
    "kafka.*",
    "outages.*",
    "releases.*",
    "serving.*",
    "trainer.*",
    "time.idle",
    "features.scenario",
    "bandits.prior_strength",
    "bandits.policy",
    "bandits.*_share",
    "bandits.depth",
    "bandits.epsilon",
    "bandits.c",
    "bandits.decay",
    "bandits.commit_after",
    "models.*.*learning_rate",
    "models.*.embedding_memory_mb",
    "models.*.admit_after",
    "input.max_rejected",
    "input.*.path",
)


def check_changes(stored: Config, given: Config, mid_replay: bool) -> None:
    """The `[input]` of the next log may differ, but not that of a log that is half read."""
    free = _FREE if mid_replay else (*_FREE, "input.*")
    refused = [
        f"{name} (from {json.dumps(old)} to {json.dumps(new)})"
        for name, old, new in _differences("", _in_effect(stored), _in_effect(given))
        if not any(fnmatchcase(name, pattern) for pattern in free)
    ]
    if refused:
        raise ConfigError(
            f"the run's stored state cannot follow a change of {'; '.join(refused)}. "
            "Put that back, or replay into a new folder"
        )


def _in_effect(config: Config) -> dict[str, Any]:
    """With the defaults that follow from other settings, so that naming one is no change."""
    settings = config.feature_settings
    plain = to_plain(config) | {
        "tasks": to_plain(config.layout.tasks),
        "features": to_plain(settings.features),
        "bandits": to_plain(config.bandit_settings),
    }
    plain["time"]["wait"] = str(Duration(settings.wait))
    plain["bandits"]["reward"] = config.bandits.reward_task(config.layout)
    for role, task in config.lifecycle.roles.items():
        if task in config.tasks:
            plain["lifecycle"][role] = task
    return plain


def _differences(name: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if name in ("tasks", "models") and list(old) != list(new):
        yield name, list(old), list(new)
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{name}.{key}" if name else key, old.get(key), new.get(key))
    elif old != new:
        yield name, old, new
