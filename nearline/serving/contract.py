"""The request and the reply of `/rank`. The OpenAPI document is made from these."""

from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta, Struct

_ID = {"type": ["string", "number"]}
_ITEM = {
    "type": "object",
    "description": "An item with its attributes, named as in events.",
    "properties": {"item_id": _ID},
    "required": ["item_id"],
}


def _about(description: str, **schema: Any) -> Meta:
    return Meta(description=description, extra_json_schema=schema or None)


class RankRequest(Struct, forbid_unknown_fields=True):
    """Ids, fields and times mean what they mean in events."""

    items: Annotated[
        list[Any],
        _about("The candidates. A repeat counts once.", items={"anyOf": [_ID, _ITEM]}, minItems=1),
    ]
    user_id: Annotated[
        Any, _about("Left out for an anonymous visitor.", type=["string", "number", "null"])
    ] = None
    context: Annotated[dict[str, Any] | None, _about("Fields that hold for every item.")] = None
    user: Annotated[dict[str, Any] | None, _about("The user's attributes.")] = None
    ts: Annotated[
        Any,
        _about(
            "An epoch number or ISO 8601 text. By default, and at the earliest, the run's clock.",
            type=["string", "number", "null"],
        ),
    ] = None
    model: Annotated[str | None, _about("One of the run's models; by default the first.")] = None
    explore: Annotated[bool, _about("With false, the order is by score alone.")] = True


class RankedItem(TypedDict):
    item_id: str
    score: Annotated[float, _about("The stage's blend of `p`. Exploration may raise it.")]
    propensity: Annotated[float, _about("The chance that this item was given this slot.")]
    p: Annotated[dict[str, float], _about("Each task's probability, given the impression.")]


class Ranking(TypedDict):
    release: Annotated[str, _about("The release that gave every score in the reply.")]
    model: str
    stage: Annotated[str, _about("The user's lifecycle stage.")]
    ts: Annotated[str, _about("The event time of the ranking, in ISO 8601.")]
    items: Annotated[list[RankedItem], _about("By score, in the order in which to show them.")]
    ignored: NotRequired[
        Annotated[list[str], _about("Up to 20 of the request's fields that are no features.")]
    ]


class Refusal(TypedDict):
    detail: Annotated[str, _about("What is wrong, with the limit if one was passed.")]


class Readiness(TypedDict):
    status: str
    release: NotRequired[Annotated[str, _about("The release that is being served.")]]
