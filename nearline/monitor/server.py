"""The dashboard behind a port."""

import gzip
import logging
from contextlib import suppress
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware

from nearline.monitor.dashboard import Dashboard
from nearline.monitor.page import PLOTLY, live_page, live_policy, plotly_js
from nearline.prometheus.collector import RunCollector
from nearline.prometheus.endpoint import add_metrics
from nearline.serving.access import Guard, read_token
from nearline.serving.bodies import Json
from nearline.serving.listening import answer, bind, listen
from nearline.stopping import stop_requests
from stream.errors import NearlineError

log = logging.getLogger("nearline")

_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def serve_dashboard(
    run: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8050,
    token_file: str | Path | None = None,
) -> None:
    """Until Ctrl-C or SIGTERM. The run may be live, and need not have a checkpoint yet."""
    token = read_token(token_file)
    with stop_requests() as stop, bind(host, port, guarded=token is not None) as listener:
        app = make_app(dashboard := Dashboard(run), token)
        # The first query takes a second longer than any other. Readers are told if it fails.
        with suppress(NearlineError):
            dashboard.data()
        listen(listener)
        answer(app, listener, stop)
    log.info("stopped")


def make_app(dashboard: Dashboard, token: str | None = None) -> FastAPI:
    """Routes that read the run are plain functions, so each has a thread and none holds up all."""
    guard, shell, library = Guard(token), live_page(), plotly_js().encode()
    packed = gzip.compress(library, 4)
    app = FastAPI(
        openapi_url=None, redirect_slashes=False, exception_handlers={NearlineError: _unreadable}
    )
    app.add_middleware(GZipMiddleware, compresslevel=1)

    async def admit(request: Request) -> None:
        guard.admit(request.headers)

    guarded = [Depends(admit)]

    @app.get("/")
    async def page(request: Request) -> Response:
        # A page's own policy cannot forbid frames.
        headers = _PRIVATE | {"Content-Security-Policy": f"{live_policy()}; frame-ancestors 'none'"}
        try:
            guard.admit(request.headers)
        except HTTPException as refusal:
            if refusal.status_code != 401:
                raise
            # A browser cannot send the header until it has a page that asks for the token.
            return HTMLResponse(shell, 401, {**headers, **(refusal.headers or {})})
        return HTMLResponse(shell, headers=headers)

    @app.get("/data", dependencies=guarded)
    def data() -> Response:
        return Json(dashboard.data(), headers=_PRIVATE)

    @app.get("/user", dependencies=guarded)
    def user(id: str) -> Response:
        return Json(dashboard.user(id), headers=_PRIVATE)

    @app.get("/healthz")
    async def health() -> Response:
        return Json({"status": "ok"})

    @app.get(f"/{PLOTLY}")
    async def plotly(request: Request) -> Response:
        headers = {"Cache-Control": "max-age=86400", "Vary": "Accept-Encoding"}
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return Response(library, 200, headers, "text/javascript")
        return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, "text/javascript")

    add_metrics(app, guard, RunCollector(dashboard.path))
    return app


async def _unreadable(request: Request, error: Exception) -> Response:
    return Json({"detail": str(error)}, 503, _PRIVATE)
