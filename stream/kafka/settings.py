"""The `[kafka]` settings. Addresses and secrets are not among them: see `access`."""

import re
from dataclasses import dataclass, field

from stream.duration import DAY, HOUR, MINUTE, SECOND, Duration
from stream.errors import ConfigError, check_known, check_range
from stream.events import EventLayout

_NAME = r"[A-Za-z0-9._-]{1,%d}"
_NAME_RULE = "letters, digits, '.', '_' and '-'"


@dataclass(frozen=True)
class KafkaSettings:
    topics: tuple[str, ...] = ("impressions", "clicks", "purchases")
    types: dict[str, str] = field(default_factory=dict)
    decoder: str | None = None
    prefix: str = "nearline"
    retention: Duration = Duration(7 * DAY)
    replication: int | None = None
    session_timeout: Duration = Duration(10 * SECOND)
    poll_interval: Duration = Duration(5 * MINUTE)
    outage: Duration = Duration(2 * MINUTE)

    def __post_init__(self) -> None:
        if not self.topics or len(set(self.topics)) < len(self.topics):
            raise ConfigError("topics must name at least one topic, and each only once")
        for topic in self.topics:
            if not re.fullmatch(_NAME % 249, topic):
                raise ConfigError(f"topics: {topic!r} is no topic's name, which has {_NAME_RULE}")
        if not re.fullmatch(_NAME % 200, self.prefix):
            raise ConfigError(f"prefix must be made of {_NAME_RULE}")
        check_known("types", self.types, self.topics)
        if self.decoder is not None and not re.fullmatch(r"\w[\w.]*:\w[\w.]*", self.decoder):
            raise ConfigError(f'decoder is written "module:function", not {self.decoder!r}')
        if self.replication is not None:
            check_range(self, replication=(1, 100))
        if self.retention < HOUR:
            raise ConfigError("retention must be at least 1h")
        for name in ("session_timeout", "poll_interval", "outage"):
            if not SECOND <= getattr(self, name) <= 7 * DAY:
                raise ConfigError(f"{name} must be from 1s to 7d")

    def check(self, layout: EventLayout, exposure: str) -> None:
        check_known("kafka.types", self.types.values(), [*layout.kinds, exposure])

    def implied_type(self, topic: str, layout: EventLayout, exposure: str) -> str | None:
        """The type of a topic's records that name none: as set, or as in `clicks` and `click`."""
        names = [exposure, *layout.kinds]
        spelled = (name for name in names if topic.lower() in (name.lower(), f"{name.lower()}s"))
        name = self.types.get(topic) or next(spelled, None)
        return name and (exposure if name == "impression" else name)
