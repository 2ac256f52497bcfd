"""Each value goes into a Kafka record and into a request, and must come out the same."""

import json
import random
import struct
import uuid
from datetime import UTC, date, datetime

import numpy as np
import pytest

from nearline.config import from_plain
from nearline.serving.errors import RequestError
from nearline.serving.values import Values
from stream.duration import NEVER
from stream.logs.messages import MessageDecoder

REFUSED = "refused"

# As JSON text, with a bar between them.
VALUES = r"""0|-3|7|"7"|"007"|7.0|7.00|"7.0"|"07.0"|"7.0\n"|7.50|1e3|1.5E3|"1e3"|"1e+3"
|-0|-0.0|-7.0|0.1
|1e-7|0.000001|1e15|1e16|1e20|1e21|-1.5e30|"-1.5e17"|"1.23457E+17"|12345678901234567.0|1e308
|9007199254740993|9007199254740993.0|18446744073709551617|123456789012345678901234567890|NaN
|true|false|null|"True"|"FALSE"|"tRue"|"yes"|"N"|" 7 "|"\t7"|"\n"|"a\n"|"\u00a0a"|""|" "|"nan"
|"NULL"|"null"|"\\N"|"NA"|"n/a"|"a\u0000b"|"é"|"\ud83d\ude00"|"\ud83d"|"a b"|"١٢.0"|"{a"|[]|{}
|[1, 2.50, "é\n\u001f\\u001f", null, true]|{"b": 1e3, "a": [1e21]}|"[1, 2]"|"['a']"|"[a]"
|"1_000"|"1__0"|"1,5"|"0x10"|"+5"|".5"|"5."|"inf"|"-Infinity"|"1 000"|"1e"|"1e999"
""".replace("\n", "").split("|")
VALUES += [json.dumps("é" * 2048)]

TIMES = r"""1767225600|1767225600.5|1767225600000|"1767225600000"|" 1767225600000 "|1.7672256e12
|1767225600000000|1767225600000000999|1767225600000000999.5|629999999|630000000|0|-5|1.0005|1.0015
|-1e30|-1e16|true|[]|"soon"|"01-02-03"|"01/02/2024"|"02/01/2024 10:30"|20240102|"20240102"
|"2026-01-01"|"2026/01/01 10:00"|"2026-1-1 1:2:3"|"2026-01-01T00:00:04"|"2026-01-01T00:00:04Z"
|"2026-01-01T00:00:04.25Z"|"2026-01-01T00:00:04.1234567Z"|"2026-01-01 00:00:04-05:30"
|"2026-01-01 00:00:04 +02:00"|"2026-01-01T00:00:04+02"|"2026-01-01 00:00:04 Europe/Paris"
|"2026-01-01 00:00:04 Nowhere"|"2026-10-25T02:30:00"|"2026-03-29T02:30:00"|"2026-01-01T24:00:00Z"
|"2026-02-30T00:00:00Z"|"2026-01-01T00:00:60Z"|"0001-01-01T00:00:00+01:00"|"2026-01-01\u0000"
""".replace("\n", "").split("|")


def settings(**mapping):
    return from_plain({"features": {"item": ["tag"], "numeric": ["price"]}, "input": mapping})


def in_events(config, key, column, texts):
    usual = {"type": '"impression"', "item_id": '"hat"', "ts": '"2026-01-01T00:00:00Z"'}
    members = [usual | {key: text} for text in texts]
    records = ["{" + ",".join(f'"{k}":{v}' for k, v in each.items()) + "}" for each in members]
    decoded = MessageDecoder(config.input, config.layout, None).decode(
        [record.encode() for record in records], [("t", None, len(texts))], NEVER, -NEVER, None
    )
    read = dict(zip(decoded.record, decoded.events[column].to_pylist(), strict=True))
    return {text: read.get(at, REFUSED) for at, text in enumerate(texts)}


def in_requests(read, texts):
    def one(text):
        try:
            return read(json.loads(text))
        except RequestError:
            return REFUSED

    return {text: one(text) for text in texts}


def random_numbers():
    draw = random.Random(0)
    floats = [struct.unpack("d", draw.randbytes(8))[0] for _ in range(200)]
    floats += [round(draw.random(), draw.randrange(9)) * 10 ** draw.randint(-9, 24) for _ in floats]
    return [json.dumps(each) for each in floats + [draw.getrandbits(70) for _ in range(50)]]


@pytest.mark.parametrize("mapping", [{}, {"nulls": ["NA", "0", "true"]}], ids=["usual", "nulls"])
@pytest.mark.parametrize(
    ("method", "key", "column"),
    [
        ("id", "user_id", "user_id"),
        ("category", "tag", "field.tag"),
        ("number", "price", "field.price"),
    ],
)
def test_a_value_means_what_it_means_in_an_event(mapping, method, key, column):
    config, texts = settings(**mapping), VALUES + random_numbers()
    expected = in_events(config, key, column, texts)
    assert len(set(expected.values())) > 300
    assert in_requests(getattr(Values(config.input, config.layout), method), texts) == expected


@pytest.mark.parametrize(
    "mapping",
    [
        {},
        {"time_unit": "s", "time_zone": "Europe/Paris"},
        {"time_unit": "ns"},
        {"time_format": "%d/%m/%Y %H:%M", "time_zone": "Asia/Shanghai"},
        {"time_format": "%Y%m%d"},
    ],
    ids=str,
)
def test_a_time_means_what_it_means_in_an_event(mapping):
    config = settings(**mapping)
    expected = in_events(config, "ts", "ts", TIMES)
    assert len(set(expected.values())) > 12
    given = in_requests(Values(config.input, config.layout).time, TIMES)
    # Beyond this, either is refused as being in the future.
    assert {k: v if v == REFUSED else min(v, -NEVER) for k, v in given.items()} == expected


def test_pythons_own_types_are_read_as_their_json_would_be():
    config, name = settings(), uuid.uuid4()
    values = Values(config.input, config.layout)
    given = [np.int64(2**62 + 1), np.float32(7), np.str_("007"), np.True_, name]
    assert [values.id(each) for each in given] == [str(2**62 + 1), "7", "007", "true", str(name)]
    assert values.category(np.array([1, 2])) == "[1,2]"
    assert (values.number(np.float32(0.5)), values.number(np.nan)) == (0.5, None)
    times = [datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 1), date(2026, 1, 1)]
    assert {values.time(each) for each in [*times, np.datetime64("2026-01-01")]} == {
        1_767_225_600_000_000
    }
    with pytest.raises(RequestError, match="type bytes"):
        values.id(b"7")
