"""The HTTP routes."""

import time
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from nearline.serving import openapi
from nearline.serving.access import Guard
from nearline.serving.bodies import EarlyRefusal, Json, parse, read_body
from nearline.serving.contract import Ranking, Readiness
from nearline.serving.errors import NotReady, RequestError
from nearline.serving.metrics import Metrics
from nearline.serving.ranker import Ranker

_GUARDED: dict[str, object] = {"security": [{"token": []}, {}]}
_RETRY = {"Retry-After": "1"}


def make_app(ranker: Ranker, token: str | None = None) -> FastAPI:
    """Every route is a coroutine: a ranking is a few milliseconds of CPU, and never waits."""
    guard, metrics = Guard(token), Metrics(ranker)
    app = FastAPI(
        title="nearline",
        summary="Ranks candidates with a run's latest release.",
        version=version("nearline"),
        # Both pages would load their scripts from a CDN, and be given the token.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _refuse},
    )

    def admit(request: Request) -> None:
        if objection := guard.objection(request.headers):
            status, reason = objection
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            raise HTTPException(status, reason, challenge)

    @app.post(
        "/rank",
        responses=openapi.responses(Ranking, 400, 401, 403, 408, 413, 422, 503),
        openapi_extra=openapi.request_body() | _GUARDED,
    )
    async def rank(request: Request) -> Response:
        """Score a user's candidates, and put them in the order in which to show them."""
        start, status = time.perf_counter(), 500
        try:
            admit(request)
            body = await read_body(request, ranker.settings.max_body_bytes)
            ranking = _answer(ranker, parse(body))
            metrics.ranked(ranking)
            reply, status = Json(ranking), 200
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        finally:
            metrics.answered(status, time.perf_counter() - start)
        return reply

    @app.get("/healthz", responses=openapi.responses(Readiness))
    async def health() -> Response:
        """Whether the server answers, with or without a release."""
        return Json({"status": "ok"})

    @app.get("/readyz", responses=openapi.responses(Readiness, 503))
    async def readiness() -> Response:
        """Whether `/rank` can be asked."""
        if ranker.release is None:
            raise HTTPException(503, "the run has nothing to serve yet", _RETRY)
        return Json({"status": "ready", "release": ranker.release})

    @app.get(
        "/metrics",
        response_class=PlainTextResponse,
        responses=openapi.responses(None, 401, 403),
        openapi_extra=_GUARDED,
    )
    async def prometheus(request: Request) -> Response:
        """Prometheus metrics."""
        admit(request)
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.openapi()["components"] = openapi.components()
    return app


def _answer(ranker: Ranker, request: object) -> Ranking:
    try:
        return ranker.answer(request)
    except RequestError as error:
        raise HTTPException(422, str(error)) from None
    except NotReady as error:
        raise HTTPException(503, str(error), _RETRY) from None


async def _refuse(request: Request, refusal: HTTPException) -> Response:
    reply = Json if getattr(request.state, "read", False) else EarlyRefusal
    return reply({"detail": refusal.detail}, refusal.status_code, refusal.headers)
