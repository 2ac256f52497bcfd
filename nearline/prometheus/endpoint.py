"""`GET /metrics`, bound and guarded as a ranking server's is."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.registry import Collector

from nearline.serving.access import Guard, read_token
from nearline.serving.listening import answer, bind, listen
from stream.errors import NearlineError


def add_metrics(app: FastAPI, guard: Guard, collector: Collector, process: bool = True) -> None:
    """With `process`, this process's memory and CPU time too."""
    registry = CollectorRegistry()
    registry.register(collector)
    if process:
        ProcessCollector(registry=registry)

    # Not a coroutine, since a collector may read files.
    @app.get("/metrics", include_in_schema=False)
    def metrics(request: Request) -> Response:
        guard.admit(request.headers)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@contextmanager
def exporting(
    collector: Collector, host: str, port: int, token_file: str | Path | None
) -> Iterator[None]:
    """Answer on a thread of its own."""
    token, stop = read_token(token_file), threading.Event()
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    add_metrics(app, Guard(token), collector, process=False)
    try:
        listener = bind(host, port, guarded=token is not None)
    except NearlineError as error:
        told = str(error).replace("--port or --host", "--metrics-port or --metrics-host")
        raise type(error)(told) from None
    with listener:
        listen(listener)
        thread = threading.Thread(target=answer, args=(app, listener, stop), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
