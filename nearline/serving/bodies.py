"""A request's body in, within its limits, and JSON out."""

import asyncio
import json
from contextlib import suppress

import msgspec
from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

PATIENCE = 10  # seconds for a body to arrive


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(
        413, f"the body is over the limit of {limit} bytes (serving.max_body_bytes)"
    )
    if float(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(PATIENCE):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        request.state.read = True
        raise HTTPException(408, f"the body took over the limit of {PATIENCE} s") from None
    request.state.read = True
    return bytes(body)


def parse(body: bytes) -> object:
    """Whatever the Content-Type says. Like a log, and unlike msgspec, it takes NaN."""
    try:
        return json.loads(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise HTTPException(400, f"the body is not UTF-8, at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
    except RecursionError:
        raise HTTPException(400, "the body is nested too deeply") from None
    except ValueError:
        raise HTTPException(400, "the body has a number with too many digits") from None


class Json(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return msgspec.json.encode(content)


class EarlyRefusal(Json):
    """Sent at once, while the rest of the body is thrown away as it comes.

    To close the connection on a client that is still sending would reset it, and most clients
    would then report a broken pipe and never show the reason.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})
