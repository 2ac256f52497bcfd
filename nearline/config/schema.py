"""The whole config, and the rules that span its parts. Each part owns its own settings."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from features.settings import ROLES, Features, FeatureSettings, Lifecycle, Timing
from nearline.serving.settings import ServingSettings
from stream.duration import DAY, MINUTE, Duration
from stream.errors import ConfigError, check_known, check_range
from stream.events import EventLayout, Task
from stream.kafka.settings import KafkaSettings
from stream.logs.mapping import RESERVED, InputMapping
from trainers.checkpoints import CheckpointSettings
from trainers.monitoring.settings import AlertSettings
from trainers.outages.settings import OutageSettings
from trainers.releases.settings import ReleaseSettings
from trainers.settings import BanditSettings, ModelSettings, TrainerSettings

MAX_TASKS = 30  # labels are kept as bits
_OUR_NAMES = (*RESERVED, "serial", "stage")


def _default_tasks() -> dict[str, Task]:
    return {"click": Task(Duration(10 * MINUTE)), "purchase": Task(Duration(3 * DAY), "click")}


@dataclass(frozen=True)
class Config:
    """docs/configuration.md describes every setting."""

    seed: int = 0
    shards: int = 4
    tasks: dict[str, Task] = field(default_factory=_default_tasks)
    features: Features = field(default_factory=Features)
    time: Timing = field(default_factory=Timing)
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    models: dict[str, ModelSettings] = field(default_factory=lambda: {"main": ModelSettings()})
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    bandits: BanditSettings = field(default_factory=BanditSettings)
    checkpoints: CheckpointSettings = field(default_factory=CheckpointSettings)
    releases: ReleaseSettings = field(default_factory=ReleaseSettings)
    outages: OutageSettings = field(default_factory=OutageSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    serving: ServingSettings = field(default_factory=ServingSettings)
    input: InputMapping = field(default_factory=InputMapping)
    kafka: KafkaSettings = field(default_factory=KafkaSettings)

    def __post_init__(self) -> None:
        check_range(self, seed=(0, 2**62), shards=(1, 256))
        if not 1 <= len(self.tasks) <= MAX_TASKS:
            raise ConfigError(f"tasks: there must be from 1 to {MAX_TASKS}")
        if not self.models:
            raise ConfigError("models: there must be at least one")
        self._check_names()
        for name, task in self.tasks.items():
            check_known(f"tasks.{name}.after", [task.after], self.tasks)
        for role in ROLES:
            check_known(f"lifecycle.{role}", [getattr(self.lifecycle, role)], self.tasks)
        check_known("bandits.reward", [self.bandits.reward], self.tasks)
        check_known("bandits.category", [self.bandits.category], self.features.item)
        self.outages.check(self.layout)
        self.serving.check(self.layout)
        self.input.check(self.layout)
        self.kafka.check(self.layout, self.input.exposure)

    @cached_property
    def layout(self) -> EventLayout:
        """The tasks keep the config's order, except that a parent goes before its children."""
        ordered: dict[str, Task] = {}
        while len(ordered) < len(self.tasks):
            left = [name for name in self.tasks if name not in ordered]
            ready = [name for name in left if self.tasks[name].after in (None, *ordered)]
            if not ready:
                raise ConfigError(f"tasks: `after` goes round in a circle among {', '.join(left)}")
            ordered[ready[0]] = self.tasks[ready[0]]
        return EventLayout(ordered, self.features)

    @cached_property
    def feature_settings(self) -> FeatureSettings:
        features = self.features
        if features.history_of_impressions is None:
            # A view or a purchase is the user's own choice, and says as much as a click does.
            features = replace(features, history_of_impressions=self.input.exposure != "impression")
        return FeatureSettings(self.layout, self.time, features, self.lifecycle)

    @cached_property
    def bandit_settings(self) -> BanditSettings:
        items = self.features.item
        usual = "category" if "category" in items else next(iter(items), None)
        return replace(self.bandits, category=self.bandits.category or usual)

    def _check_names(self) -> None:
        """Tasks and fields become columns of `samples`, where case does not tell them apart."""
        for name in self.tasks:
            if not re.fullmatch(r"\w[\w-]*", name) or name.lower() in (
                "impression",
                "user",
                "item",
            ):
                raise ConfigError(
                    f"tasks.{name}: a task's name is made of letters, digits, _ and -, "
                    "and is not impression, user or item"
                )
        fields = self.features.categorical + self.features.numeric
        derived = [each for task in self.tasks for each in (f"{task}_final", f"pseudo_{task}")]
        uses = Counter(name.lower() for name in (*_OUR_NAMES, *self.tasks, *derived, *fields))
        for where, names in (("features", fields), ("tasks", self.tasks)):
            for name in names:
                if not name.strip() or uses[name.lower()] > 1:
                    raise ConfigError(
                        f"{where}: the name {name!r} is empty, reserved or used twice. Choose "
                        "another, and map it to the log's in [input.columns] or [input.types]"
                    )
