"""The settings of the trainer: `[models.*]`, `[trainer]` and `[bandits]`."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from stream.duration import DAY, HOUR, Duration
from stream.errors import ConfigError, check_range

if TYPE_CHECKING:
    from stream.events import EventLayout

Policy = Literal["thompson", "ucb", "epsilon_greedy", "explore_then_commit", "greedy", "uniform"]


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

    policy: Policy | None = None  # for both bandits; by default each has its own
    item_share: float = 0.1
    user_share: float = 0.2
    depth: int = 10
    epsilon: float = 0.2
    c: float = 0.2
    decay: float = 100.0
    commit_after: float = 20.0

    def __post_init__(self) -> None:
        check_range(
            self,
            prior_strength=(1e-6, 1e9),
            item_share=(0, 1),
            user_share=(0, 1),
            depth=(1, 100),
            epsilon=(0, 1),
            c=(0, 100),
            decay=(1e-6, 1e12),
            commit_after=(0, 1e12),
        )
        if self.item_share + self.user_share > 1:
            raise ConfigError(
                f"item_share ({self.item_share}) and user_share ({self.user_share}) "
                "are shares of the same slots, and must add up to at most 1"
            )
        if self.half_life <= 0:
            raise ConfigError("half_life must be longer than 0s")

    def reward_task(self, layout: "EventLayout") -> str:
        return self.reward or next(iter(layout.tasks))
