"""The one shape that events have once they are read: an Arrow batch."""

from dataclasses import dataclass, field
from functools import cached_property
from math import isfinite

import pyarrow as pa

from stream.duration import NEVER, Duration
from stream.errors import ConfigError

# The `kind` column. A label's kind is its task's index, so at equal `ts` sorting by kind puts
# attributes before impressions, impressions before labels, and parents before their children.
USER_UPDATE = -3
ITEM_UPDATE = -2
IMPRESSION = -1

# The `ts` of a table row that has no `valid_from`.
UNDATED = NEVER + 1

REJECTED = pa.schema(
    [("reason", pa.string()), ("source", pa.string()), ("line", pa.int64()), ("raw", pa.string())]
)

# With the event time that each is counted at, which a table's row does not have.
PLACED = REJECTED.append(pa.field("at", pa.int64()))

# Kafka records as they came. `type` is the one that the topic implied, if any.
ARCHIVE = pa.schema(
    [
        ("topic", pa.string()),
        ("partition", pa.int32()),
        ("offset", pa.int64()),
        ("type", pa.string()),
        ("raw", pa.string()),
    ],
    metadata={"nearline.archive": "1"},
)


@dataclass(frozen=True)
class Task:
    """A binary label that an event of the task's name sets on an impression."""

    window: Duration
    after: str | None = None
    min_value: float | None = None

    def __post_init__(self) -> None:
        if self.window <= 0:
            raise ConfigError("window must be longer than 0s")
        if self.min_value is not None and not isfinite(self.min_value):
            raise ConfigError(f"min_value must be a finite number, not {self.min_value}")


@dataclass(frozen=True)
class Fields:
    """The names of the fields that are features. All but `numeric` are categorical."""

    user: tuple[str, ...] = ()
    item: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()

    @property
    def categorical(self) -> tuple[str, ...]:
        return self.user + self.item + self.context


def field_column(name: str) -> str:
    """The column of a feature field. The prefix keeps users' names apart from ours."""
    return f"field.{name}"


@dataclass(frozen=True)
class EventLayout:
    """What a run's events hold. `tasks` lists each parent before its children."""

    tasks: dict[str, Task]
    fields: Fields = field(default_factory=Fields)

    @cached_property
    def kinds(self) -> dict[str, int]:
        """The `kind` of each event `type`."""
        fixed = {"user": USER_UPDATE, "item": ITEM_UPDATE, "impression": IMPRESSION}
        return fixed | {name: index for index, name in enumerate(self.tasks)}

    @cached_property
    def parents(self) -> tuple[int, ...]:
        """The index of each task's `after`, or -1."""
        return tuple(self.kinds[task.after] if task.after else -1 for task in self.tasks.values())

    def ancestors(self, task: int) -> list[int]:
        """The task's parent, that one's parent, and so on."""
        parent = self.parents[task]
        return [] if parent < 0 else [parent, *self.ancestors(parent)]

    @cached_property
    def schema(self) -> pa.Schema:
        """Only `ts` and `kind` are never null. Text is never empty, and numbers are finite."""
        return pa.schema(
            [
                ("ts", pa.int64()),
                ("kind", pa.int8()),
                ("user_id", pa.string()),
                ("item_id", pa.string()),
                ("impression_id", pa.string()),
                ("event_id", pa.string()),
                # On a label that came in its impression's own row: that impression's `ts`. With
                # the row's ids it ties the two together where there is no `impression_id`.
                ("impression_ts", pa.int64()),
                ("value", pa.float64()),
                ("position", pa.int32()),
                ("propensity", pa.float64()),
                ("release", pa.string()),
                ("variant", pa.string()),
                *[(field_column(name), pa.string()) for name in self.fields.categorical],
                *[(field_column(name), pa.float64()) for name in self.fields.numeric],
            ]
        )
