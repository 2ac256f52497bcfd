"""The `[input]` settings: how a user's files map onto the flat event record."""

from dataclasses import dataclass, field
from typing import Literal

from stream.errors import ConfigError, check_known
from stream.events import EventLayout

RESERVED = (
    "type",
    "ts",
    "user_id",
    "item_id",
    "impression_id",
    "event_id",
    "value",
    "position",
    "propensity",
    "release",
    "variant",
)
_PER_ITEM = ("position", "propensity", "value")


@dataclass(frozen=True)
class Label:
    """A column that says, in an impression's own row, whether a task's label is set."""

    column: str
    time: str | None = None
    delay: str | None = None
    delay_unit: Literal["s", "ms", "us", "ns"] = "ms"
    ids: bool = False  # The column lists the items that have the label, not a flag for each.

    def __post_init__(self) -> None:
        if self.time and self.delay:
            raise ConfigError("a label takes `time` or `delay`, not both")


@dataclass(frozen=True)
class Slates:
    """Rows whose item column lists all the items that were shown together."""

    separator: str = ","
    per_item: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.separator:
            raise ConfigError("separator must not be empty")


@dataclass(frozen=True)
class Table:
    """A file of user or item attributes. `id` defaults to the log's name for that column."""

    path: str
    id: str | None = None
    valid_from: str | None = None


@dataclass(frozen=True)
class InputMapping:
    """The defaults read the flat event record as it is."""

    exposure: str = "impression"
    columns: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str | Label] = field(default_factory=dict)
    slates: Slates | None = None
    users: Table | None = None
    items: Table | None = None
    time_unit: Literal["auto", "s", "ms", "us", "ns"] = "auto"
    time_format: str | None = None
    time_zone: str = "UTC"
    decimal: Literal[".", ","] = "."
    encoding: str = "utf-8"
    nulls: tuple[str, ...] = ("NULL", "\\N", "NaN", "nan")
    keep_repeats: bool = False
    max_rejected: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.max_rejected <= 1:
            raise ConfigError("max_rejected is a share, from 0 to 1")
        if not self.exposure.strip():
            raise ConfigError("exposure must name an event type")
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise ConfigError(f"unknown encoding {self.encoding!r}") from None

    @property
    def label_columns(self) -> dict[str, Label]:
        return {
            task: Label(label) if isinstance(label, str) else label
            for task, label in self.labels.items()
        }

    def table(self, role: str) -> Table | None:
        return {"users": self.users, "items": self.items}.get(role)

    def column(self, name: str) -> str:
        """The files' name for one of ours; empty if the config says that they have none."""
        return self.columns.get(name, name)

    def check(self, layout: EventLayout) -> None:
        """Refuse names that match no task or field of the run."""
        fields = layout.fields.categorical + layout.fields.numeric
        check_known("input.columns", self.columns, RESERVED + fields)
        check_known("input.types", self.types.values(), [*layout.kinds, self.exposure])
        check_known("input.labels", self.labels, layout.tasks)
        if self.slates:
            check_known("input.slates.per_item", self.slates.per_item, _PER_ITEM + fields)
        if self.exposure != "impression" and self.exposure in layout.kinds:
            task = f"a task. The tasks are {', '.join(layout.tasks)}: write [tasks] without it"
            raise ConfigError(
                f"input.exposure: {self.exposure!r} cannot be both the exposure and "
                + (task if self.exposure in layout.tasks else "an attribute update")
            )
