import json
import random
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream.duration import NEVER
from stream.errors import ConfigError, InputError, NearlineError
from stream.events import ARCHIVE, EventLayout, Fields
from stream.logs.mapping import InputMapping, Label, Slates
from stream.logs.messages import MessageDecoder
from stream.logs.records import LONGEST_ID, LONGEST_RAW, TOO_NEW, TOO_OLD
from stream.logs.slates import TOO_LARGE
from tests.stream.logs.conftest import TASKS, YEAR_2030

FIELDS = Fields(user=("segment",), item=("brand",), context=("page",), numeric=("price",))
LAYOUT = EventLayout(TASKS, FIELDS)
NOW = 1_767_225_600
SOUND = {"type": "impression", "user_id": "u", "item_id": "i", "ts": NOW * 1000}


def encode(record):
    return json.dumps(record).encode() if isinstance(record, dict) else record


def decoder(hook=None, **settings):
    made = MessageDecoder(InputMapping(**settings), LAYOUT, hook)

    def decode(*records, implied=None, topics=None, earliest=NEVER, latest=YEAR_2030):
        def names():
            return pa.array([f"t:0:{n}" for n in range(len(records))])

        topics = topics or [("t", implied, len(records))]
        decoded = made.decode(list(map(encode, records)), topics, earliest, latest, names)
        decoded.events.validate(full=True)
        decoded.records.validate(full=True)
        assert decoded.events.schema == LAYOUT.schema
        return decoded

    return decode


def column(decoded, name):
    return decoded.records[name].to_pylist()


def by_record(decoded, name):
    return sorted(zip(decoded.record.tolist(), decoded.events[name].to_pylist(), strict=True))


def flat(draw):
    return {
        draw(["type", "Type"]): draw(["impression", "click", "Purchase", "user", "item", "wish"]),
        draw(["user_id", "userId", "User ID"]): draw(["u1", 7, 7.0, "007", 2**70, None, 1e22]),
        draw(["item_id", "item_id", "itemId"]): draw(["i1", " i2 ", 3, 4, "é", "NULL", ["i1"]]),
        "ts": draw([NOW * 1000 + 5, NOW * 1000 + 7, "2026-01-01T00:00:04Z", "soon", 2e12, 1.7e12]),
        draw(["value", "position", "propensity", "price"]): draw([1, 0.5, 1, "1,5", "NA", -3]),
        draw(["page", "segment", "brand", "other"]): draw(["home", True, 5, [1, 2], ""]),
    }


def renamed(draw):
    who = draw([{"who": {"id": draw(["u1", 8])}}, {"who.id": "u2"}, {"who": 3}])
    when = draw(["02/01/2026 08:00", NOW, NOW + 0.25, "2026-01-01 09:00:00", "31/02/2026 08:00"])
    return who | {"what": draw(["view", "order", "impression", 1]), "sku": "i", "at": when}


def labelled(draw):
    return {
        "user_id": draw(["u1", "u2"]),
        "item_id": draw(["i1", "i2"]),
        "ts": NOW * 10**9 + draw([1999, 10**9]),
        draw(["clicked", "Clicked", "other"]): draw([1, 0, "yes", None, "maybe"]),
        "bought": draw([1, 0]),
        draw(["bought_at", "another"]): draw([(NOW + 60) * 10**9, "2031-01-01", None]),
        "seconds": draw([5, 25.5]),
        "after": draw([100, None, 1e9]),
    }


def listed(draw):
    return {
        "user_id": "u1",
        "ts": NOW * 10**6 + draw([0, 1]),
        "item_id": draw([["a", "b"], "a|b", "a|b|c", "a", ["a", None], ["a", ["b"]], []]),
        draw(["price", "position", "brand"]): draw([[1, 2], "3|4", 5, [1, "x"]]),
        draw(["clicked", "other"]): draw(["b", ["a", "b"], [], "z"]),
        draw(["bought", "another"]): draw([[0, 1], "1|1"]),
    }


SHAPES = {
    flat: {},
    renamed: {
        "exposure": "view",
        "columns": {"type": "what", "user_id": "who.id", "item_id": "sku", "ts": "at"},
        "types": {"order": "purchase", "1": "click"},
        "time_format": "%d/%m/%Y %H:%M",
        "time_zone": "Asia/Shanghai",
    },
    labelled: {
        "labels": {
            "click": "clicked",
            "purchase": Label("bought", time="bought_at"),
            "stay": Label("seconds", delay="after"),
        }
    },
    listed: {
        "slates": Slates("|", ("price",)),
        "labels": {"click": Label("clicked", ids=True), "purchase": "bought"},
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_records_give_what_their_file_gives_wherever_batches_are_cut(shape, read, write):
    chance, earliest = random.Random(1), (NOW - 1000) * 10**6
    values = [encode(shape(chance.choice))[: chance.choice([*[None] * 19, 30])] for _ in range(400)]
    log = write("log.jsonl", b"\n".join(values))
    expected = read(log, fields=FIELDS, first=False, earliest=earliest, **SHAPES[shape])
    assert len(expected.events) > 50
    assert len({reason for _, reason in expected.faults}) > 2
    for cuts in ([], [1, 2, 3, *sorted(chance.sample(range(4, 400), 8))]):
        decode, events, reasons = decoder(**SHAPES[shape]), [], []
        for start, end in zip([0, *cuts], [*cuts, 400], strict=True):
            decoded = decode(*values[start:end], earliest=earliest)
            events += decoded.events.to_pylist()
            reasons += column(decoded, "reason")
            accepted = {n for n, reason in enumerate(column(decoded, "reason")) if not reason}
            assert set(decoded.record) == accepted
        assert sorted(events, key=str) == sorted(expected.events, key=str)
        assert [(n, reason) for n, reason in enumerate(reasons, 1) if reason] == expected.faults


def test_a_record_without_a_type_takes_its_topics_and_its_own_type_wins():
    untyped = {"user_id": "u", "item_id": "i", "ts": NOW}
    topics = [("clicks", "click", 2), ("none", "user", 0), ("mixed", None, 2)]
    decoded = decoder()(untyped, SOUND, untyped, SOUND, topics=topics)
    assert by_record(decoded, "kind") == [(0, 0), (1, -1), (3, -1)]
    assert column(decoded, "type") == ["click", "click", None, None]
    assert column(decoded, "reason") == [None, None, "missing type", None]
    assert by_record(decoder(columns={"type": ""})(untyped), "kind") == [(0, -1)]
    # An implied type is our name, which the log's own types do not rename.
    renaming = decoder(types={"click": "purchase"})
    assert by_record(renaming(untyped, implied="click"), "kind") == [(0, 0)]


def test_each_record_has_its_own_epoch_unit():
    times = [NOW, NOW * 10**3, NOW * 10**6, NOW * 10**9 + 999, 5000]
    records = [SOUND | {"ts": ts} for ts in times]
    assert [ts for _, ts in by_record(decoder()(*records), "ts")] == [NOW * 10**6] * 4 + [5 * 10**6]
    assert by_record(decoder(time_unit="ms")(records[0]), "ts") == [(0, NOW * 1000)]


def test_a_large_batch_keeps_each_event_with_its_record():
    decoded = decoder()(*({**SOUND, "user_id": n} if n % 999 else b"\xff" for n in range(5000)))
    assert by_record(decoded, "user_id") == [(n, str(n)) for n in range(5000) if n % 999]
    assert not decoder()().records


WHOLE = encode(SOUND)
BAD = [
    (None, "empty record"),
    (b"", "empty record"),
    (b" \n", "not a whole JSON object"),
    (WHOLE[:-1], "not a whole JSON object"),
    (b"[" + WHOLE + b"]", "not a whole JSON object"),
    (b"7", "not a whole JSON object"),
    (WHOLE + b"\n" + WHOLE, "not a whole JSON object"),
    (WHOLE + b"\0", "not a whole JSON object"),
    (WHOLE.replace(b'"u"', b'"u\0"'), "not a whole JSON object"),
    (WHOLE.replace(b'"u"', rb'"\ud800"'), "not a whole JSON object"),
    (b'{"a":' + b"[" * 500_000, "not a whole JSON object"),
    (WHOLE.replace(b'"u"', b"[" * 200_000 + b"]" * 200_000), "user_id is a list or an object"),
    (WHOLE.replace(b'"u"', b'"\xe9"'), "invalid UTF-8"),
    (WHOLE.replace(b'"u"', b'"\\\xe9"'), "invalid UTF-8"),
    (WHOLE + b" " * (1 << 20), "record of over 1 MB"),
    (encode(SOUND | {"user_id": "u" * (LONGEST_ID + 1)}), "user_id is longer than 4096 bytes"),
]


def test_a_bad_value_rejects_only_itself():
    pretty = b"\xef\xbb\xbf\n" + json.dumps(SOUND, indent=2).encode()
    decoded = decoder()(*(value for bad, _ in BAD for value in (bad, pretty)))
    assert column(decoded, "reason") == [reason for _, why in BAD for reason in (why, None)]
    assert column(decoded, "user_id") == [None, "u"] * len(BAD)
    assert sorted(decoded.record) == list(range(1, 2 * len(BAD), 2))
    raw = column(decoded, "raw")
    assert raw[:2] == ["", pretty[3:].decode()]
    assert raw[-8] == WHOLE.decode().replace('"u"', r'"\xe9"')
    assert raw[-4] == WHOLE.decode()[:-1] + r"\x7d"


@pytest.mark.parametrize("shape", [flat, labelled, listed])
@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H:%M"])
def test_extreme_cells_never_raise(shape, time_format):
    extremes = [1e308, -1e308, 2**63 - 1, -(2**63), float("nan"), "infinity", "-inf", "\0", "[", {}]
    extremes += ["9999-99-99", "0000-00-00 00:00", "2026-01-01 00:00:00 Nowhere", "1e999", [[]]]
    chance = random.Random(2)
    records = [shape(lambda choices: choices[0]) for _ in range(600)]
    for record in records:
        record.update({key: chance.choice(extremes) for key in chance.sample(sorted(record), 2)})
    decoded = decoder(**SHAPES[shape], time_format=time_format)(*records)
    assert 0 < decoded.records["reason"].null_count < 600


def test_a_record_keeps_its_ids_and_whole_text_when_its_time_is_rejected():
    slate = SOUND | {"item_id": ["a", "b"], "note": "x" * 2 * LONGEST_RAW}
    decode = decoder(slates=Slates())
    tries = {None: {}, TOO_OLD: {"earliest": YEAR_2030}, TOO_NEW: {"latest": 0}}
    for reason, bounds in tries.items():
        assert decode(slate, **bounds).records.to_pylist() == [
            {"raw": json.dumps(slate), "type": None, "reason": reason}
            | {"user_id": "u", "item_id": "a"}
        ]


def test_a_record_whose_events_would_not_fit_a_message_is_rejected():
    items = list(range(10_000))
    shared = SOUND | {"item_id": items, "page": "p" * 900_000}
    tall = SOUND | {"item_id": items, "user_id": "u" * 150}
    decode = decoder(slates=Slates(), labels={"click": "clicked"})
    decoded = decode(shared, tall | {"clicked": [1] * len(items)}, tall)
    assert column(decoded, "reason") == [TOO_LARGE, TOO_LARGE, None]
    assert len(column(decoded, "raw")[0]) == LONGEST_RAW
    assert len(decoded.events) == len(items)


HOOKS = """
import datetime, decimal, uuid

def decode(value, topic):
    if value == b"down":
        raise ConnectionError("registry")
    if value == b"odd":
        return {"user_id": object()}
    return {
        "user_id": 2**70 + int(value), "item_id": uuid.UUID(int=1), "page": topic,
        "ts": datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC), "price": decimal.Decimal("1.50"),
    }
"""


@pytest.fixture
def hooked(tmp_path, monkeypatch):
    (tmp_path / "shop_hooks.py").write_text(HOOKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield decoder("shop_hooks:decode")
    del sys.modules["shop_hooks"]


def test_a_hook_in_the_working_directory_decodes_values(hooked):
    decoded = hooked(b"1", b"\xff", None, b"odd", implied="impression")
    [event] = decoded.events.select(["user_id", "ts", "field.page", "field.price"]).to_pylist()
    assert list(event.values()) == [str(2**70 + 1), NOW * 10**6, "t", 1.5]
    assert column(decoded, "reason") == [
        None,
        "the decoder raised ValueError",
        "empty record",
        "writing the decoder's result as JSON raised TypeError",
    ]
    assert json.loads(column(decoded, "raw")[0])["user_id"] == 2**70 + 1
    assert column(decoded, "raw")[1] == r"\xff"


def test_a_hook_that_cannot_reach_its_registry_stops_the_run(hooked):
    with pytest.raises(NearlineError, match="ConnectionError: registry"):
        hooked(b"1", b"down")


@pytest.mark.parametrize("hook", ["no_such_module:decode", "json:nothing", "json:__name__"])
def test_a_hook_that_cannot_be_imported_is_a_config_error(hook, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(ConfigError, match=hook):
        decoder(hook)


def archive(path, records, schema=ARCHIVE):
    count = len(records)
    place = [["t"] * count, [0] * count, range(count)]
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table([*place, records["type"], records["raw"]], schema=schema), path)
    return path


@pytest.mark.parametrize("shape", SHAPES)
def test_an_archive_is_read_as_the_records_that_it_holds(shape, read, tmp_path):
    chance, settings = random.Random(3), SHAPES[shape] | {"keep_repeats": True}
    untyped = [{"user_id": "u", "item_id": "i", "ts": ts} for ts in (NOW, NOW, NOW * 1000, 5)]
    values = [*untyped, *(bad for bad, _ in BAD), *(shape(chance.choice) for _ in range(200))]
    decoded = decoder(**settings)(*values, topics=[("t", "click", 3), ("t", None, len(values) - 3)])
    path = archive(tmp_path / "page=no" / "a.parquet", decoded.records)
    replayed = read(path, fields=FIELDS, first=False, **settings)
    assert sorted(replayed.events, key=str) == sorted(decoded.events.to_pylist(), key=str)
    named = replayed["event_id", "kind"]
    assert len(set(named)) == len(named)
    # What was no text is archived escaped, and so is no JSON object.
    escaped = dict.fromkeys(["invalid UTF-8", "record of over 1 MB"], "not a whole JSON object")
    reasons = enumerate(column(decoded, "reason"), 1)
    assert replayed.faults == [(n, escaped.get(why, why)) for n, why in reasons if why]


def test_an_archive_file_of_rejects_is_judged_with_the_others(read, tmp_path):
    decode = decoder()
    archive(tmp_path / "lake" / "a.parquet", decode(*[SOUND] * 30).records)
    archive(tmp_path / "lake" / "b.parquet", decode(*[{"action": "ping"}] * 20).records)
    assert len(read(tmp_path / "lake", max_rejected=0.5).rejected) == 20


def test_an_archive_of_a_newer_format_is_refused(read, tmp_path):
    newer = ARCHIVE.with_metadata({"nearline.archive": "2"})
    with pytest.raises(InputError, match="newer format"):
        read(archive(tmp_path / "a.parquet", decoder()(SOUND).records, newer))
