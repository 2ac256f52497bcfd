"""The parts of the OpenAPI document that FastAPI cannot see, since `/rank` reads its own body."""

from typing import Any

import msgspec

from nearline.serving.contract import Ranking, RankRequest, Readiness, Refusal

_EXAMPLE = {"user_id": "u1", "items": ["i1", "i2"], "context": {"page": "home"}}
_REFUSALS = {
    400: "The body is not JSON in UTF-8.",
    401: "The server has a token, and the request does not carry it.",
    403: "The server has no token, and `Host` or `Origin` is not this machine.",
    408: "The body came too slowly.",
    413: "The body is over `serving.max_body_bytes`.",
    422: "A key or a value is wrong, or there are over `serving.max_items` items.",
    503: "The run has nothing to serve yet.",
}


def components() -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components(
        [RankRequest, Ranking, Readiness, Refusal], ref_template="#/components/schemas/{name}"
    )
    return {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}


def request_body() -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": _content(RankRequest, example=_EXAMPLE)}}


def responses(reply: type | None, *refusals: int) -> dict[int | str, dict[str, Any]]:
    described: dict[int | str, dict[str, Any]] = {
        status: {"description": _REFUSALS[status], "content": _content(Refusal)}
        for status in refusals
    }
    return described | ({200: {"content": _content(reply)}} if reply else {})


def _content(kind: type, **more: Any) -> dict[str, Any]:
    schema = {"$ref": f"#/components/schemas/{kind.__name__}"}
    return {"application/json": {"schema": schema, **more}}
