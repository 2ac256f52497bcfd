import pytest

from stream.duration import MINUTE
from stream.events import IMPRESSION, ITEM_UPDATE, USER_UPDATE, Fields
from stream.logs.mapping import Label

GOOD = {"type": "impression", "user_id": "u", "item_id": "i", "ts": 1}
PRICE = Fields(numeric=("price",))
CLICK, PURCHASE, STAY = range(3)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"type": None}, "missing type"),
        ({"type": "scroll"}, "unknown type"),
        ({"ts": None}, "missing ts"),
        ({"ts": "soon"}, "unreadable ts"),
        ({"item_id": " "}, "missing item_id"),
        ({"type": "user", "user_id": None}, "missing user_id"),
        ({"item_id": [1]}, "item_id is a list or an object"),
        ({"user_id": {"a": 1}}, "user_id is a list or an object"),
        ({"user_id": "1.23457E+17"}, "user_id was saved as a float and has lost digits"),
        ({"item_id": 2.0**60}, "item_id was saved as a float and has lost digits"),
        ({"value": "much"}, "unreadable number in value"),
        ({"type": "click", "value": float("inf")}, "value is not finite"),
        ({"position": 1.5}, "position is not a whole number from 0 up"),
        ({"position": 1e30}, "position is not a whole number from 0 up"),
        ({"propensity": 2}, "propensity is not between 0 and 1"),
        ({"price": "$5"}, "unreadable number in price"),
    ],
)
def test_a_malformed_record_is_rejected_with_its_reason(read, write, change, reason):
    log = read(write("a.jsonl", [GOOD | {"price": 1}, GOOD | change]), fields=PRICE)
    assert (log.faults, log.records, len(log.events)) == ([(2, reason)], 2, 1)


def test_ids_are_text(read, write):
    ids = [7, "7", 7.0, "007", 2**70 + 1, "7.5", "1e5", "{A-1}", "NA", None, "NULL", float("nan")]
    log = read(write("a.jsonl", [GOOD | {"user_id": x, "ts": n} for n, x in enumerate(ids)]))
    expected = ["7", "7", "7", "007", str(2**70 + 1), "7.5", "1e5", "{A-1}", "NA", None, None, None]
    assert log["user_id"] == expected


def test_gaps_in_numbers_are_null(read, write):
    rows = "".join(f"i,1,{gap},{gap}\n" for gap in ["", "NaN", "inf", "NA", "null"])
    log = read(write("a.csv", "item_id,ts,price,value\n" + rows), fields=PRICE)
    assert log["field.price", "value"] == [(None, None)] * 5


def test_decimal_commas_need_their_setting_and_then_dots_are_not_guessed(read, write):
    path = write("a.csv", "item_id;ts;value\na;1;19,9\nb;2;1.234\n")
    assert read(path)["value"] == [1.234]
    assert read(path, decimal=",")["value"] == [19.9]


def test_reserved_fields_pass_through(read, write):
    extra = {"impression_id": "r", "event_id": "e", "position": 3, "propensity": 0.5}
    extra |= {"release": "12", "variant": "b", "value": 2.5}
    assert extra.items() <= read(write("a.jsonl", [GOOD | extra])).events[0].items()


def test_types_are_mapped_and_another_plays_the_impression(read, write):
    types = ["view", "Page View", "1.0", "PURCHASE", "user", "item", "impression"]
    path = write("a.jsonl", [GOOD | {"type": kind, "ts": n} for n, kind in enumerate(types)])
    log = read(path, exposure="view", types={"page_view": "view", "1": "click"})
    assert log["kind"] == [IMPRESSION, IMPRESSION, CLICK, PURCHASE, USER_UPDATE, ITEM_UPDATE]
    assert log.faults == [(7, "unknown type")]


def test_kept_repeats_get_ids_of_their_own(read, write):
    logs = write("a.jsonl", [GOOD, GOOD, GOOD | {"event_id": "e"}]), write("b.jsonl", [GOOD])
    ids = set(read(*logs, keep_repeats=True)["event_id"])
    assert len(ids) == 4
    assert "e" in ids
    assert ids == set(read(*reversed(logs), keep_repeats=True)["event_id"])


def test_label_columns_become_events_tied_to_their_row(read, write):
    flags = ["1", "TRUE", "yes", "2.0", "0", "false", "No", "", "NaN", "-1", "maybe"]
    rows = "".join(f"u,i,{n},r{n},{flag}\n" for n, flag in enumerate(flags))
    log = read(write("a.csv", "user_id,item_id,ts,impression_id,c\n" + rows), labels={"click": "c"})
    clicks = [e for e in log["kind", "ts", "impression_ts", "impression_id"] if e[0] == CLICK]
    assert clicks == [(CLICK, n * 1000, n * 1000, f"r{n}") for n in range(4)]
    assert set(log["user_id", "item_id"]) == {("u", "i")}
    assert (log.impressions, log.faults) == (10, [(12, "unreadable label click")])


def labels_of(log):
    return [e for e in log["item_id", "kind", "ts", "value"] if e[1] != IMPRESSION]


def test_a_number_sets_a_label_that_has_a_min_value(read, write):
    log = read(write("a.csv", "item_id,ts,s\na,0,19\nb,0,20.5\nc,0,\n"), labels={"stay": "s"})
    assert labels_of(log) == [("b", STAY, 0, 20.5)]


def test_a_delay_ends_just_inside_the_window_and_a_child_waits_for_its_parent(read, write):
    path = write("a.csv", "item_id,ts,c,p,d\na,0,1,0,\nb,0,1,1,2\nc,0,1,0,1e30\n")
    log = read(path, labels={"click": Label("c", delay="d", delay_unit="s"), "purchase": "p"})
    assert labels_of(log) == [
        ("a", CLICK, 0, None),
        ("b", CLICK, 2_000_000, None),
        ("b", PURCHASE, 2_000_000, None),
        ("c", CLICK, 10 * MINUTE - 1, None),
    ]


@pytest.mark.parametrize("column", ["c", "at"])
def test_a_label_can_have_a_time_column_and_need_no_flag(read, write, column):
    path = write("a.csv", "item_id,ts,c,at\na,5,1,9\nb,5,0,\nc,5,1,4\nd,5,1,soon\ne,5,0,0\n")
    log = read(path, labels={"click": Label(column, time="at")})
    assert labels_of(log) == [("c", CLICK, 5000, None), ("a", CLICK, 9000, None)]
    assert [line for line, _ in log.faults] == [5]
