"""The settings of `[alerts]`."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from stream.duration import HOUR, SECOND, Duration
from stream.errors import ConfigError
from trainers.monitoring.decay.settings import DecaySettings
from trainers.monitoring.drift.settings import DriftSettings
from trainers.monitoring.feeds.settings import FeedSettings


@dataclass(frozen=True)
class AlertSettings:
    # A secret, so it is neither shown nor stored. A run remembers the file that it came from.
    webhook: str | None = field(default=None, repr=False, metadata={"secret": True})
    webhook_config: str | None = None
    webhook_wait: Duration = Duration(20 * SECOND)
    drift: DriftSettings = field(default_factory=DriftSettings)
    decay: DecaySettings = field(default_factory=DecaySettings)
    feeds: FeedSettings = field(default_factory=FeedSettings)

    def __post_init__(self) -> None:
        if self.webhook:
            check_url("webhook", self.webhook)
        if "://" in (self.webhook_config or ""):
            raise ConfigError("webhook_config is a file's path; the URL goes in webhook")
        if self.webhook_wait > HOUR:
            raise ConfigError("webhook_wait must be at most 1h")

    def as_read_from(self, config: Path) -> Self:
        source = config.name if self.webhook else self.webhook_config
        return replace(self, webhook_config=source and str(config.absolute().parent / source))


def check_url(name: str, url: str) -> None:
    """No message quotes it."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_whole and re.fullmatch(r"[!-~]{1,8000}", url):
            return
    raise ConfigError(f"{name} must be a URL that starts with https:// or http://, in ASCII")
