"""Who may ask: anyone with the token, or with no token set, programs on this machine."""

import hashlib
import hmac
import os
import re
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path

from starlette.exceptions import HTTPException

from stream.errors import ConfigError

VARIABLE = "NEARLINE_TOKEN"


def read_token(file: str | Path | None) -> str | None:
    """From the file, or else the environment. No message quotes it."""
    if file is not None:
        where, token = str(file), Path(file).read_text(encoding="latin-1").strip()
    elif not (token := os.environ.get(where := VARIABLE, "").strip()):
        return None
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(f"{where} must hold a token: one word of printable ASCII")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "localhost.")


class Guard:
    def __init__(self, token: str | None) -> None:
        self._digest = None if token is None else _digest(token)

    def admit(self, headers: Mapping[str, str]) -> None:
        if objection := self.objection(headers):
            status, reason = objection
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            raise HTTPException(status, reason, challenge)

    def objection(self, headers: Mapping[str, str]) -> tuple[int, str] | None:
        """The status and the reason with which to refuse a request."""
        if self._digest is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(_digest(given), self._digest):
                return None
            return 401, "this server needs its token, in the header Authorization: Bearer TOKEN"
        # A web page can reach loopback through its reader's browser, and by pointing its own name
        # there it could read the replies too. The browser then sends that name.
        for header in ("host", "origin"):
            if header in headers and not is_loopback(_host(headers[header])):
                return 403, f"with no token set, {header.title()} must be localhost or loopback"
        return None


def _digest(token: str) -> bytes:
    """Of one length, so that the time of a comparison tells nothing of the token's."""
    return hashlib.sha256(token.strip().encode()).digest()


def _host(address: str) -> str:
    found = re.fullmatch(r"(?:https?://)?(?:\[([^\]]*)\]|([^:]*))(?::\d*)?", address)
    return (found[1] or found[2] or "") if found else ""
