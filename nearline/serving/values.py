"""A request's ids, categories, numbers and times, read as those of an event are.

`stream.logs.cells` has the rules as SQL, which is too slow for a request. The tests hold the two
together: a value means the same here, or is refused.
"""

import json
import re
from datetime import date, datetime
from decimal import Decimal
from math import isfinite, isnan
from uuid import UUID

import duckdb
import numpy as np

from nearline.serving.errors import RequestError, quoted
from stream.duration import from_datetime
from stream.events import EventLayout
from stream.logs import staging
from stream.logs.cells import BOOLEANS, NO, NO_NUMBER, ROUNDED, WHOLE, YES
from stream.logs.mapping import InputMapping
from stream.logs.records import LONGEST_ID
from stream.logs.times import (
    FIRST_SECOND,
    LAST_SECOND,
    MICROSECONDS,
    YEAR_ONE,
    as_time,
    record_epoch,
)

_WHOLE, _ROUNDED = re.compile(WHOLE.replace("$", r"\Z"), re.ASCII), re.compile(ROUNDED, re.ASCII)
_PLAIN = re.compile(r"[\w:/#@=|-]{1,256}").fullmatch
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)
_FLAGS = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
_LONGEST_TIME = 100
_SHORT = 2**64


class Values:
    """Each method gives None for a value that is missing, and raises `RequestError`.

    It serves one thread at a time.
    """

    def __init__(self, mapping: InputMapping, layout: EventLayout) -> None:
        self._nulls, self._format = frozenset(mapping.nulls), mapping.time_format
        self._epoch = record_epoch(mapping)
        self._db = staging.connect(None, mapping, layout)
        reading = as_time("cell", self._epoch, self._format, ".")
        self._time_query = f"SELECT {reading} FROM (SELECT $1::VARCHAR AS cell)"

    def id(self, value: object) -> str | None:
        if plain := self._plain(value):
            return plain
        text = _cell(value)
        if _is_nested(text):
            raise RequestError("an id is text or a number, not a list or an object")
        if _ROUNDED.fullmatch(text):
            raise RequestError(f"{quoted(text)} is a float, and has lost digits: send it as text")
        return self._name(text)

    def category(self, value: object) -> str | None:
        if (plain := self._plain(value)) and plain not in BOOLEANS:
            return plain
        text = _cell(value)
        return text.lower() if text in BOOLEANS else self._name(text)

    def number(self, value: object) -> float | None:
        if type(value) is int and abs(value) < _SHORT:
            return float(value)
        if not isinstance(value, float):
            text = _cell(value)
            value = _FLAGS.get(text.lower(), _parsed(text))
            if value is None and not self._is_blank(text):
                raise RequestError(f"{quoted(text)} is not a number")
        return float(value) if value is not None and isfinite(value) else None

    def time(self, value: object) -> int | None:
        """In microseconds. A time in a rare spelling is left to DuckDB."""
        if isinstance(value, datetime) and value.utcoffset() is not None:
            return from_datetime(value)
        text = _cell(value)
        if self._is_blank(text):
            return None
        ts = None if self._format else self._usual_time(text)
        if ts is None and len(text) <= _LONGEST_TIME:
            try:
                [(ts,)] = self._db.execute(self._time_query, [text]).fetchall()
            except duckdb.Error:
                ts = None
        if ts is None or ts < YEAR_ONE:
            raise RequestError(f"{quoted(text)} is not a time: send an epoch number or ISO 8601")
        return ts

    def _plain(self, value: object) -> str | None:
        """The text of the usual values, which no rule changes or refuses."""
        if type(value) is int and abs(value) < _SHORT:
            value = str(value)
        elif type(value) is not str or not _PLAIN(value):
            return None
        return None if value in self._nulls else value

    def _usual_time(self, text: str) -> int | None:
        if _ISO.fullmatch(text):
            try:
                return from_datetime(datetime.fromisoformat(text))
            except ValueError:
                return None
        number = _parsed(text)
        if number is None or not abs(number) < 2**63:
            return None
        unit = self._epoch.unit
        for name, size in MICROSECONDS.items():
            if self._epoch.dated and FIRST_SECOND * 1e6 / size <= number < LAST_SECOND * 1e6 / size:
                unit = name
        if unit == "ns":
            return int(text) // 1000 if text.isdigit() else None
        return round(number * MICROSECONDS[unit]) if unit else None

    def _name(self, text: str) -> str | None:
        if len(text.encode()) > LONGEST_ID:
            raise RequestError(f"it is longer than the limit of {LONGEST_ID} bytes")
        return None if not text or text in self._nulls else _WHOLE.sub(r"\1", text)

    def _is_blank(self, text: str) -> bool:
        return not text or text.lower() in NO_NUMBER or text in self._nulls


def _cell(value: object) -> str:
    """The text that a log's reader sees of a JSON value, or of what Python has for one."""
    if isinstance(value, str | UUID | date | np.datetime64):
        text = str(value).strip(" \t")
    else:
        text = "" if value is None else _json(value)
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise RequestError(f"{quoted(text)} holds a lone surrogate")
    return text


def _json(value: object) -> str:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float):
        return _float_text(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(each)}" for key, each in value.items()) + "}"
    if isinstance(value, str):
        # DuckDB writes the escape of a control character in capitals.
        text = json.dumps(value, ensure_ascii=False)
        return re.sub(r"\\(u00..|.)", lambda at: at[0][:2] + at[0][2:].upper(), text)
    if value is None or isinstance(value, int):
        try:
            return json.dumps(value)
        except ValueError:
            raise RequestError("the number has too many digits") from None
    raise RequestError(f"JSON cannot hold {quoted(value)}")


def _float_text(number: float) -> str:
    """The shortest digits, with an exponent only where DuckDB writes one."""
    if isnan(number):
        return "NaN"
    if not isfinite(number):
        raise RequestError("the number is too large")
    if number and not 1e-6 <= abs(number) < 1e21:
        return re.sub(r"e\+?(-?)0*", r"e\1", repr(number))
    text = f"{Decimal(repr(number)):f}"
    return text if "." in text else f"{text}.0"


def _is_nested(text: str) -> bool:
    if not text.startswith(("[", "{")):
        return False
    try:
        json.loads(text)
    except ValueError:
        return bool(re.fullmatch(r"\['.*'\]", text, re.DOTALL))
    return True


def _parsed(text: str) -> float | None:
    try:
        return float(text) if text.isascii() else None
    except ValueError:
        return None
