"""Whether a command posts its run's alerts, where to, and how long it waits for that."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nearline.config import load_config
from nearline.webhook.outbox import Outbox, lock
from stream.duration import SECOND
from stream.errors import ConfigError
from trainers.checkpoints import Checkpoints
from trainers.monitoring.settings import AlertSettings, check_url

VARIABLE = "NEARLINE_WEBHOOK"
_PATIENCE = 60  # seconds, which is longer than a post takes to time out

log = logging.getLogger("nearline")


def find_url(settings: AlertSettings) -> str | None:
    """From the environment, the config that was given, or the one that the run was last given."""
    if url := os.environ.get(VARIABLE, "").strip():
        check_url(VARIABLE, url)
        return url
    if settings.webhook or not settings.webhook_config:
        return settings.webhook
    try:
        return load_config(settings.webhook_config).alerts.webhook
    except ConfigError as error:
        log.warning("cannot look up the webhook: %s", error)
        return None


@contextmanager
def delivering(
    run: Path, settings: AlertSettings, stop: threading.Event | None = None
) -> Iterator[None]:
    """Post the alerts that are owed and those that are committed meanwhile, if there is a URL."""
    if not (url := find_url(settings)):
        _switch(run, on=False)
        yield
        return
    # Only then is an HTTP client worth its import.
    from nearline.webhook.courier import Courier

    courier = Courier(run, url)
    _switch(run, on=True)
    courier.start()
    hurry = threading.Event()
    hurry.set()
    try:
        yield
        hurry = stop or threading.Event()
    finally:
        courier.finish(settings.webhook_wait / SECOND, hurry)


def _switch(run: Path, on: bool) -> None:
    """Before anything is learned, so that history can be told from news."""
    if (Outbox.read(run) or Outbox()).is_on == on:
        return
    with lock(run, _PATIENCE):
        outbox = Outbox.read(run) or Outbox()
        due = outbox.due(run, Checkpoints(run).latest())
        (outbox.turn_on if on else outbox.turn_off)(due)
        outbox.write(run)
    if not on:
        log.warning(
            "the run had a webhook, but neither %s nor the config gives one now: alerts are not "
            "posted. %d undelivered are kept for when it is back",
            *(VARIABLE, len(due)),
        )
