"""A ranker behind a port, until it is told to stop."""

import gc
import logging
import sys
from pathlib import Path

import torch

from nearline.config import ConfigLike
from nearline.serving.access import read_token
from nearline.serving.app import make_app
from nearline.serving.listening import answer, bind, listen
from nearline.serving.ranker import Ranker
from nearline.stopping import stop_requests

log = logging.getLogger("nearline")

# A request gives up the interpreter's lock at most calls to NumPy and torch. While a follower is
# busy, it would wait Python's usual 5 ms each time to get it back.
_SWITCH_INTERVAL = 1e-4


def serve(
    run: str | Path,
    config: ConfigLike | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token_file: str | Path | None = None,
    brokers: str | None = None,
) -> None:
    """Until Ctrl-C or SIGTERM. It tunes the whole process for latency, so give it its own."""
    token = read_token(token_file)
    torch.set_num_threads(1)
    sys.setswitchinterval(_SWITCH_INTERVAL)
    with (
        stop_requests() as stop,
        bind(host, port, guarded=token is not None) as listener,
        Ranker(run, config, brokers=brokers) as ranker,
    ):
        app = make_app(ranker, token)
        # A full collection over torch's and Numba's objects would stall a request for 100 ms.
        gc.collect()
        gc.freeze()
        # Only now, so that whoever finds the port open is not kept waiting by the warm-up.
        listen(listener)
        answer(app, listener, stop)
    log.info("stopped")
