"""The settings of the trainer: `[models.*]`, `[trainer]` and `[bandits]`."""

import re
from dataclasses import dataclass
from typing import Literal

from stream.duration import DAY, HOUR, Duration
from stream.errors import ConfigError, check_range
from stream.events import EventLayout


@dataclass(frozen=True)
class ModelSettings:
    backbone: Literal["ple"] = "ple"
    funnel: Literal["esmm"] = "esmm"
    interest: Literal["none", "mean"] = "mean"
    scenario: Literal["none"] = "none"
    weighting: Literal["fixed", "stan"] = "stan"
    cold_start: Literal["none"] = "none"

    expert_layers: tuple[int, ...] = (64, 32)
    task_experts: int = 1
    shared_experts: int = 1
    tower: int = 32
    learning_rate: float = 0.001

    embedding_size: int = 16
    embedding_learning_rate: float = 0.2
    embedding_memory_mb: float = 1024.0
    admit_after: int = 2

    def __post_init__(self) -> None:
        check_range(
            self,
            task_experts=(1, 64),
            shared_experts=(0, 64),
            tower=(1, 4096),
            learning_rate=(0, 1),
            embedding_size=(1, 1024),
            embedding_learning_rate=(0, 10),
            embedding_memory_mb=(0.01, 2**22),
            admit_after=(1, 10**6),
        )
        if not self.expert_layers or not all(1 <= size <= 4096 for size in self.expert_layers):
            raise ConfigError("expert_layers needs at least one size, each from 1 to 4096")


@dataclass(frozen=True)
class TrainerSettings:
    batch_size: int = 1024
    tick: Duration = Duration(HOUR)
    device: str = "auto"
    threads: int = 1

    def __post_init__(self) -> None:
        check_range(self, batch_size=(1, 2**17), threads=(1, 256))
        if self.tick <= 0:
            raise ConfigError("tick must be longer than 0s")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ConfigError(f'device must be "auto", "cpu", "cuda" or "cuda:N": {self.device!r}')


@dataclass(frozen=True)
class BanditSettings:
    reward: str | None = None
    category: str | None = None
    new_for: Duration = Duration(3 * DAY)
    half_life: Duration = Duration(7 * DAY)
    prior_strength: float = 20.0

    def __post_init__(self) -> None:
        check_range(self, prior_strength=(1e-6, 1e9))
        if self.half_life <= 0:
            raise ConfigError("half_life must be longer than 0s")

    def reward_task(self, layout: EventLayout) -> str:
        return self.reward or next(iter(layout.tasks))
