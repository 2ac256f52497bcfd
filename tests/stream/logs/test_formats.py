import csv
import gzip
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream.errors import InputError
from stream.events import Fields
from stream.logs import lines

CELLS = "wrong number of cells, or a stray quote"
BROKEN = "not a whole JSON object"


def as_csv(records, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), **dialect)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def shop_records():
    rng = random.Random(0)
    return [
        {
            "type": rng.choice(["impression", "click"]),
            "user_id": rng.choice([7.0, 12.0, None]),
            "item_id": 2**53 + rng.randrange(9),
            "ts": 1_767_225_600_000 + n,
            "page": rng.choice(["home", 'a "b", c;', "two\nlines", "é", None]),
            "member": rng.choice([True, False]),
            "price": rng.choice([0.1, 19.9, float("nan"), None]),
        }
        for n in range(200)
    ]


@pytest.mark.parametrize("block", [lines.BLOCK, 2000])
def test_every_format_gives_the_same_events(read, write, tmp_path, monkeypatch, block):
    monkeypatch.setattr(lines, "BLOCK", block)
    records = shop_records()
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet", row_group_size=64)
    copies = [
        tmp_path / "a.parquet",
        write("parquet.bin", (tmp_path / "a.parquet").read_bytes()),
        write("a.jsonl", records),
        write("json.log", records),
        write("a.csv", "\ufeff" + as_csv(records, delimiter=";", quoting=csv.QUOTE_ALL)),
        write("a.tsv.gz", gzip.compress(as_csv(records, delimiter="\t").encode())),
    ]
    expected = [
        (
            r["ts"] * 1000,
            r["user_id"] and str(int(r["user_id"])),
            str(r["item_id"]),
            r["page"],
            str(r["member"]).lower(),
            r["price"] if r["price"] == r["price"] else None,
        )
        for r in records
    ]
    for path in copies:
        log = read(path, fields=Fields(context=("page", "member"), numeric=("price",)))
        got = log["ts", "user_id", "item_id", "field.page", "field.member", "field.price"]
        assert got == expected, path


def test_a_broken_json_line_costs_only_itself(read, write):
    path = write(
        "a.jsonl",
        b'{"item_id": "a", "ts": 1}\n\n{"item_id": "cut\n{"item_id": "b", "ts": 2}\r\n[1]\n'
        b'{"item_id": "\xff", "ts": 3}\n{"item_id":\n  {"item_id": "c", "ts": 4}',
    )
    log = read(path)
    assert log["item_id"] == ["a", "b", "c"]
    assert log.faults == [(3, BROKEN), (5, BROKEN), (6, "invalid UTF-8"), (7, BROKEN)]
    assert log.rejected[0]["source"] == f"{path}:3"
    assert log.rejected[0]["raw"] == '{"item_id": "cut'
    assert log.records == 7


def test_a_broken_csv_row_costs_only_itself(read, write):
    text = b'item_id,ts\na,1\n\n"open,2\nb,3\nclosed",4\nshort\nlong,5,6\n\xff,7\nc,8\n"cut'
    log = read(write("a.csv", text))
    assert log["item_id"] == ["a", "b", 'closed"', "c"]
    assert log.faults == [(4, CELLS), (7, CELLS), (8, CELLS), (9, "invalid UTF-8"), (11, CELLS)]


@pytest.mark.parametrize("rows", ['"a\nb,1\nc",2\n', '"a,0\nc",2\nb,1\n'])
def test_two_stray_quotes_do_not_make_one_cell(read, write, rows):
    log = read(write("a.csv", "item_id,ts\n" + rows))
    assert (log["item_id"], log.faults) == (["b", 'c"'], [(2, CELLS)])


@pytest.mark.parametrize("block", range(14, 40, 5))
def test_line_numbers_count_breaks_inside_quotes_and_across_blocks(read, write, monkeypatch, block):
    monkeypatch.setattr(lines, "BLOCK", block)
    log = read(write("a.csv", "item_id,ts\n" + '"a\n\nb",1\nc,never\n' * 3))
    assert log["item_id"] == ["a\n\nb"] * 3
    assert [line for line, _ in log.faults] == [5, 9, 13]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_headers_and_cells_are_read_as_people_save_them(read, write, ending):
    rows = ["Export of 1 May", "", " Item ID ;TS;userId;Type", " a ;1;u; Impression", ";;;", ""]
    log = read(write("a.csv", ending.join(rows)))
    assert log["item_id", "user_id", "kind"] == [("a", "u", -1)]
    assert log.faults == [(1, "line above the header")]


def test_another_encoding_needs_its_setting(read, write):
    path = write("a.csv", "item_id,ts\né,1\n".encode("utf-16"))
    with pytest.raises(InputError, match="encoding"):
        read(path)
    assert read(path, encoding="utf-16")["item_id"] == ["é"]


def test_a_column_twice_is_ambiguous(read, write):
    with pytest.raises(InputError, match="2 columns named 'ts'"):
        read(write("a.csv", "item_id,ts,ts\na,1,2\n"))


def test_a_line_without_end_is_refused(read, write, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 100)
    monkeypatch.setattr(lines, "LONGEST_LINE", 100)
    with pytest.raises(InputError, match=r"a.csv:2 is longer"):
        read(write("a.csv", "item_id,ts\n" + "x" * 1000))


def test_nested_fields_are_named_with_dots(read, write, tmp_path):
    records = [{"ts": 1, "item": {"id": "a", "name": "b"}}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    log = read(write("a.jsonl", records), tmp_path / "a.parquet", columns={"item_id": "item.id"})
    assert log["item_id"] == ["a", "a"]


def test_hive_folders_add_columns(read, write, tmp_path):
    write("type=impression/0.csv", "item_id,ts\na,1\n")
    write("type=click/0.csv", "item_id,ts\na,2\n")
    assert read(tmp_path)["kind"] == [-1, 0]


def test_a_rejected_parquet_row_has_its_number_and_cells(read, tmp_path):
    pq.write_table(pa.table({"item_id": ["a", None], "ts": [1, 2]}), tmp_path / "a.parquet")
    [row] = read(tmp_path / "a.parquet").rejected
    assert (row["line"], row["raw"]) == (2, '{"ts":"2","item_id":null}')


def test_a_truncated_parquet_file_is_refused(read, write, tmp_path):
    pq.write_table(pa.table({"item_id": ["a"], "ts": [1]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"cut.parquet cannot be read"):
        read(write("cut.parquet", (tmp_path / "a.parquet").read_bytes()[:-9]))


def test_names_in_files_and_configs_stay_text(read, write):
    odd = 'it\'s "{0}" ?; -- $1/~'
    records = [{"ts": 1, odd: "a", "type": odd}]
    for path in write("o'[x].jsonl", records), write("k=o'/a.csv", as_csv(records)):
        log = read(path, columns={"item_id": odd}, exposure=odd, fields=Fields(context=(odd,)))
        assert log["item_id", f"field.{odd}"] == [("a", "a")]
