"""The other end of the webhook. Its URL is a secret, which no error and no log line quotes."""

import logging
import ssl
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from nearline.serving.access import is_loopback
from stream.errors import ConfigError

THREAD = "nearline-webhook"
_TIMEOUT, _LONGEST_WAIT = 10, 3600
_LOGGERS = ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks")


class Unavailable(Exception):
    """It may take the same message later, but not within `wait` seconds."""

    def __init__(self, why: str, wait: float = 0) -> None:
        super().__init__(why)
        self.wait = wait


class Refusal(Exception):
    """It will never take this message."""


class Receiver:
    def __init__(self, url: str) -> None:
        try:
            self._url = httpx.URL(url)
        except (httpx.InvalidURL, ValueError):
            raise ConfigError("the webhook's URL has no valid host") from None
        self._tls = ssl.create_default_context()
        # The libraries log each request's address.
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(_is_not_ours)

    def post(self, message: dict[str, Any]) -> None:
        """On the thread named `THREAD`."""
        headers = {"Idempotency-Key": message["idempotency_key"], "User-Agent": "nearline"}
        try:
            with (
                httpx.Client(
                    timeout=_TIMEOUT,
                    follow_redirects=False,
                    verify=self._tls,
                    trust_env=not is_loopback(self._url.host),
                ) as client,
                # Streamed, so that a body without end is not waited for.
                client.stream("POST", self._url, json=message, headers=headers) as reply,
            ):
                status, wait = reply.status_code, reply.headers.get("Retry-After", "")
        except Exception as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            why = "its certificate is not trusted" if untrusted else type(error).__name__
            raise Unavailable(why) from None
        if status in (408, 425, 429) or status >= 500:
            raise Unavailable(f"status {status}", min(_seconds(wait), _LONGEST_WAIT))
        if status >= 300:
            raise Refusal(f"status {status}")


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def _is_not_ours(_record: logging.LogRecord) -> bool:
    return threading.current_thread().name != THREAD
