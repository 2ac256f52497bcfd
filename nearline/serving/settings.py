"""The settings of `[serving]`."""

from dataclasses import dataclass, field

from features.settings import STAGES
from stream.errors import ConfigError, check_known, check_range
from stream.events import EventLayout

_HEAVIEST = 1e12


@dataclass(frozen=True)
class ServingSettings:
    blend: dict[str, float] = field(default_factory=dict)
    stages: dict[str, dict[str, float]] = field(default_factory=dict)
    max_items: int = 5000
    max_body_bytes: int = 2**20

    def __post_init__(self) -> None:
        check_range(self, max_items=(1, 100_000), max_body_bytes=(64, 2**28))
        check_known("stages", self.stages, STAGES)
        for name, blend in self._blends.items():
            if not all(abs(weight) <= _HEAVIEST for weight in blend.values()):
                raise ConfigError(f"{name}: a weight must be from -{_HEAVIEST:g} to {_HEAVIEST:g}")
            if blend and not any(blend.values()):
                raise ConfigError(f"{name}: at least one weight must not be 0")

    def check(self, layout: EventLayout) -> None:
        for name, blend in self._blends.items():
            check_known(f"serving.{name}", blend, layout.tasks)

    def weights(self, layout: EventLayout) -> list[list[float]]:
        """For each stage, each task's weight in the score."""
        usual = self.blend or dict.fromkeys(layout.tasks, 1.0)
        blends = (self.stages.get(stage) or usual for stage in STAGES)
        return [[blend.get(task, 0.0) for task in layout.tasks] for blend in blends]

    @property
    def _blends(self) -> dict[str, dict[str, float]]:
        return {"blend": self.blend} | {f"stages.{s}": blend for s, blend in self.stages.items()}
