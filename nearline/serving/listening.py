"""An app behind a port, until it is told to stop."""

import logging
import socket
import threading

import uvicorn
from fastapi import FastAPI

from nearline.serving.access import VARIABLE, is_loopback
from stream.errors import ConfigError, NearlineError

log = logging.getLogger("nearline")

_GRACE = 5  # seconds for the requests under way


def bind(host: str, port: int, guarded: bool) -> socket.socket:
    """A socket that is not yet listening."""
    if not 0 <= port < 2**16:
        raise ConfigError(f"the port must be from 0 to 65535, not {port}")
    if not guarded and not is_loopback(host):
        raise ConfigError(
            f"{host!r} is not a loopback address, so the server needs a token: "
            f"set {VARIABLE}, or give --token-file"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise NearlineError(
            f"cannot listen on port {port} of {host} ({error}): choose another --port or --host"
        ) from None
    return listener


def listen(listener: socket.socket) -> None:
    listener.listen()
    address, port = listener.getsockname()[:2]
    log.info(f"listening on http://{f'[{address}]' if ':' in address else address}:{port}")


def answer(app: FastAPI, listener: socket.socket, stop: threading.Event) -> None:
    config = uvicorn.Config(
        app,
        loop="uvloop",
        # httptools is quicker, but takes headers of any size, before the token is looked at.
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than a load balancer keeps an idle connection, so that it is the one to close it.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_GRACE,
    )
    _Server(config, stop).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stop: threading.Event) -> None:
        super().__init__(config)
        self._stop = stop

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()
