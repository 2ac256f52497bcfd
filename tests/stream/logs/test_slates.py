import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream.events import Fields
from stream.logs.mapping import Label, Slates
from stream.logs.slates import UNEVEN

SLATE = {"ts": 1, "impression_id": "r", "item_id": [7, 8, 9], "page": "a, b"}
FIELDS = Fields(context=("page",), numeric=("price",))


@pytest.mark.parametrize("label", [Label("flags"), Label("clicked", ids=True)])
def test_a_slate_is_an_impression_for_each_item_in_every_format(read, write, tmp_path, label):
    record = SLATE | {"flags": [False, True, False], "clicked": [8.0], "price": [1.5, None, 3.0]}
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "a.parquet")
    header = "ts;impression_id;item_id;page;flags;clicked;price\n"
    for path, slates in [
        (write("a.jsonl", [record]), Slates()),
        (tmp_path / "a.parquet", Slates()),
        (write("a.csv", header + "1;r;7|8|9;a, b;0|1|0;8;1.5||3"), Slates("|", ("price",))),
        (
            write("b.csv", header + "1;r;['7', '8', '9'];a, b;[0, 1, 0];['8'];[1.5,null,3]"),
            Slates(),
        ),
    ]:
        log = read(path, slates=slates, labels={"click": label}, fields=FIELDS)
        assert log["kind", "item_id", "impression_id", "position", "field.page", "field.price"] == [
            (-1, "7", "r", 1, "a, b", 1.5),
            (-1, "8", "r", 2, "a, b", None),
            (-1, "9", "r", 3, "a, b", 3.0),
            (0, "8", "r", None, None, None),
        ]
        assert (log.records, log.impressions) == (1, 3)


def test_given_positions_win_and_plain_events_mix_with_slates(read, write):
    records = [
        SLATE | {"type": "impression", "position": [5, 0, 2]},
        {"type": "click", "ts": 2, "item_id": 8},
        {"type": "user", "ts": 3, "user_id": "u"},
    ]
    log = read(write("a.jsonl", records), slates=Slates(), keep_repeats=True)
    assert log["item_id", "position"] == [("7", 5), ("8", 0), ("9", 2), ("8", None), (None, None)]
    assert len(set(log["event_id"])) == 5


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"item_id": []}, "missing item_id"),
        ({"item_id": [7, None]}, "missing item_id"),
        ({"item_id": [7, {"id": 8}]}, "item_id is a list or an object"),
        ({"item_id": list(range(10_001))}, "slate of over 10000 items"),
        ({"flags": [1, 0]}, UNEVEN),
        ({"flags": 1}, UNEVEN),
        ({"bought": [6]}, "a labelled item is not in the slate"),
    ],
)
def test_a_faulty_slate_is_rejected_whole_and_once(read, write, change, reason):
    path = write("a.jsonl", [SLATE | {"flags": [], "bought": []}, SLATE | change])
    log = read(
        path, slates=Slates(), labels={"click": "flags", "purchase": Label("bought", ids=True)}
    )
    assert (log.faults, log.records, len(log.events)) == ([(2, reason)], 2, 3)
