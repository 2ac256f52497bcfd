"""What the roles of a live run agree on. It is stored in the run as `live/plan.json`."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from nearline.config import Config, from_plain
from nearline.ownership import PLAN
from stream.atomic import write_text
from stream.duration import NEVER
from stream.journal import source_name
from stream.kafka.cluster import Partition
from stream.snapshots import Snapshots
from trainers.checkpoints import FORMAT, check_format


@dataclass
class Plan:
    name: str  # the start of the names of the run's own topics and consumer groups
    settings: dict[str, Any]
    format: int = FORMAT
    brokers: str = ""  # where a server looks first: addresses, and never credentials
    # Topics' ids by their names: the run's own, and all the input that it has been given.
    own: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    # For each source, the offset below which nothing is read: history, or an accepted gap.
    starts: dict[str, int] = field(default_factory=dict)
    # Where the replayed history left the clock, and its last event.
    clock: int = NEVER
    latest: int = NEVER
    # The time of the history's last record of an impression, and of each task's event.
    ends: list[int] = field(default_factory=list)
    # For the digest of each table in use, the time up to which the shards have its rows.
    tables: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, run: Path) -> Self | None:
        if not (run / PLAN).exists():
            return None
        stored = json.loads((run / PLAN).read_text())
        check_format(run, stored["format"])
        return cls(**stored)

    def write(self, run: Path) -> None:
        write_text(run / PLAN, json.dumps(asdict(self), indent=1))

    @cached_property
    def config(self) -> Config:
        return from_plain(self.settings)

    @property
    def end(self) -> int:
        """Of the history's records. A label in its impression's row may be later."""
        return max(self.ends, default=NEVER)

    @property
    def journal(self) -> str:
        return f"{self.name}.journal"

    @property
    def feed(self) -> str:
        return f"{self.name}.feed"

    @property
    def users(self) -> str:
        return f"{self.name}.users"

    @property
    def topics(self) -> dict[str, str]:
        """The ids of the input topics that the config names now."""
        return {topic: self.inputs[topic] for topic in self.config.kafka.topics}

    def group(self, role: str) -> str:
        return f"{self.name}.{role}"

    def source(self, where: Partition) -> str:
        return source_name(self.inputs[where.topic], where.partition)


@dataclass(frozen=True)
class Drain:
    """Stop when each source has been read up to its offset in `goal`."""

    goal: dict[str, int]
    closes: bool


def shard_snapshots(run: Path, shard: int) -> Snapshots:
    return Snapshots(run / "live" / "shards" / str(shard))
