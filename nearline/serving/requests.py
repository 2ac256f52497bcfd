"""A request as the impressions that it would become."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from nearline.config import Config
from nearline.serving.contract import RankRequest
from nearline.serving.errors import RequestError, quoted
from nearline.serving.values import Values
from stream.duration import HOUR, wall_time
from stream.errors import suggestion
from stream.logs.columns import plain
from stream.logs.records import TOO_NEW

_MOST_IGNORED = 20
_LONGEST_KEY = 256
_FAULTS = (RequestError, RecursionError)
_KEYS = RankRequest.__struct_fields__

Read = TypeVar("Read")


@dataclass(frozen=True)
class Query:
    user_id: str | None
    item_ids: list[str]
    fields: dict[str, list[Any]]  # for each feature that the request gives, each item's value
    ts: int | None
    model: str
    explore: bool
    ignored: list[str]


class RequestReader:
    def __init__(self, config: Config) -> None:
        self._models, self._most = list(config.models), config.serving.max_items
        self._values = values = Values(config.input, config.layout)
        fields = config.layout.fields
        self._readers: dict[str, Callable[[object], Any]] = {
            "item_id": values.id,
            **dict.fromkeys(fields.categorical, values.category),
            **dict.fromkeys(fields.numeric, values.number),
        }
        # A field goes by its own name or by the log's, which wins as it does in an event.
        names = {name: name for name in self._readers}
        names |= {config.input.column(name) or name: name for name in self._readers}
        self._names = {plain(key): name for key, name in names.items()} | names
        # The nested objects that features such as `device.os` are in.
        self._parents = {key[:at] for key in names for at, c in enumerate(key) if c == "."}
        self._loosely = lru_cache(1024)(lambda key: self._names.get(plain(key)))

    def read(self, given: object) -> Query:
        request = _shaped(given)
        if not request.items:
            raise RequestError("items: there must be at least one")
        if len(request.items) > self._most:
            raise RequestError(
                f"items: {len(request.items)} candidates are over the limit of {self._most} "
                "(serving.max_items)"
            )
        model = self._models[0] if request.model is None else request.model
        if model not in self._models:
            raise RequestError(_unknown("model", model, self._models))
        ts = _at("ts", self._values.time, request.ts)
        if ts is not None and ts > wall_time() + HOUR:
            raise RequestError(f"ts: it is {TOO_NEW}")

        ignored: dict[str, None] = {}
        shared = _at("user", self._fields, request.user or {}, ignored)
        shared |= _at("context", self._fields, request.context or {}, ignored)
        if shared.pop("item_id", None):
            ignored["item_id"] = None
        items = self._items(request.items, ignored)
        given_fields = set(shared).union(*items.values())
        return Query(
            user_id=_at("user_id", self._values.id, request.user_id),
            item_ids=list(items),
            fields={n: [own.get(n, shared.get(n)) for own in items.values()] for n in given_fields},
            ts=ts,
            model=model,
            explore=request.explore,
            ignored=[key.encode(errors="replace").decode() for key in [*ignored][:_MOST_IGNORED]],
        )

    def _items(self, given: list[Any], ignored: dict[str, None]) -> dict[str, dict[str, Any]]:
        """Each item's own fields by its id, as its first mention has them."""
        items: dict[str, dict[str, Any]] = {}
        try:
            for place, item in enumerate(given):  # noqa: B007 (the error names it)
                own = self._fields(item, ignored) if isinstance(item, dict) else {}
                name = own.pop("item_id", None) if isinstance(item, dict) else self._values.id(item)
                if name is None:
                    raise RequestError("missing item_id")
                items.setdefault(name, own)
        except _FAULTS as error:
            raise _located(f"items[{place}]", error) from None
        return items

    def _fields(
        self, given: dict[Any, Any], ignored: dict[str, None], prefix: str = ""
    ) -> dict[str, Any]:
        """The features that have a value. As in an event, other fields are passed over."""
        fields: dict[str, Any] = {}
        for own, value in given.items():
            key = f"{prefix}{own}"[:_LONGEST_KEY]
            if key in self._parents and isinstance(value, dict):
                fields |= self._fields(value, ignored, f"{key}.")
            elif name := self._names.get(key) or self._loosely(key):
                try:
                    if (read := self._readers[name](value)) is not None:
                        fields[name] = read
                except _FAULTS as error:
                    raise _located(name, error) from None
            else:
                ignored[key] = None
        return fields


def _shaped(given: object) -> RankRequest:
    if not isinstance(given, dict):
        raise RequestError('a request is a JSON object, such as {"user_id": "u1", "items": ["i1"]}')
    for key in given:
        if key not in _KEYS:
            raise RequestError(_unknown("key", str(key), _KEYS))
    try:
        return msgspec.convert(given, RankRequest)
    except msgspec.ValidationError as error:
        raise RequestError(str(error)) from None
    except UnicodeEncodeError as error:
        raise RequestError(f"{quoted(error.object)} holds a lone surrogate") from None


def _at(where: str, read: Callable[..., Read], *arguments: object) -> Read:
    try:
        return read(*arguments)
    except _FAULTS as error:
        raise _located(where, error) from None


def _located(where: str, error: Exception) -> RequestError:
    reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return RequestError(f"{where}: {reason}")


def _unknown(what: str, name: str, known: list[str] | tuple[str, ...]) -> str:
    close = suggestion(name[:_LONGEST_KEY], known)
    return f"unknown {what} {quoted(name)}{close}; the choices are: {', '.join(known)}"
