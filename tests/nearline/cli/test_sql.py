import csv
import io
import json

import numpy as np
import pytest

import nearline
from tests.nearline.replays import HOUR, SECOND, event, write_log

ESCAPE = "\x1b]0;title\x07\x1b[2J"
FORMULAS = ["=cmd|' /C calc'!A0", "+1+1", "-1+1", "@sum"]
PLAIN = ["'; drop table samples; --", 'a,"b"\nc', "007", "-5", "thé", "[bold]x", ESCAPE]
ITEMS = "SELECT item_id FROM samples ORDER BY ts"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    log = [event("impression", n * SECOND, item=item) for n, item in enumerate(FORMULAS + PLAIN)]
    log += [event("click", 20 * SECOND, item=ESCAPE), event("click", HOUR), event(ESCAPE, 0)]
    return nearline.replay(write_log(folder / "log.jsonl", log), folder / "run").run.path


def test_json_gives_ids_exactly(command, run):
    status, out, _ = command("sql", run, ITEMS, "--format", "json")
    assert (status, json.loads(out)) == (0, [{"item_id": item} for item in FORMULAS + PLAIN])


def test_json_keeps_types_and_has_no_nan(command, run):
    query = """SELECT count(*) AS n, sum(click) AS clicks, 0.5::DOUBLE AS half, min(ts) AS ts,
        'nan'::DOUBLE AS nan, 'inf'::FLOAT AS inf, [1, 2] AS list FROM samples"""
    assert json.loads(command("sql", run, query, "--format", "json").out) == [
        {"n": 11, "clicks": 1, "half": 0.5, "ts": "2026-01-01 00:00:00"}
        | {"nan": None, "inf": None, "list": [1, 2]}
    ]


def test_csv_defuses_formulas_and_keeps_other_ids(command, run):
    status, out, _ = command("sql", run, ITEMS, "--format", "csv")
    cells = [cell for (cell,) in csv.reader(io.StringIO(out))]
    assert (status, cells) == (0, ["item_id", *(f"'{each}" for each in FORMULAS), *PLAIN])


@pytest.mark.parametrize("format", ["csv", "json"])
def test_files_keep_the_order_and_length_of_a_long_result(command, run, format):
    query = "SELECT -n AS n FROM range(300000) t(n) ORDER BY n"
    out = command("sql", run, query, "--format", format).out
    records = json.loads(out) if format == "json" else csv.DictReader(io.StringIO(out))
    assert np.array_equal([int(each["n"]) for each in records], np.arange(-299_999, 1))


def test_an_empty_result_is_still_valid(command, run):
    query = f"{ITEMS} LIMIT 0"
    assert json.loads(command("sql", run, query, "--format", "json").out) == []
    assert command("sql", run, query, "--format", "csv").out == "item_id\n"
    assert "item_id" in command("sql", run, query).out


def test_a_table_shows_ids_without_obeying_them(command, run):
    status, out, _ = command("sql", run, ITEMS)
    assert status == 0
    assert [each for each in (*FORMULAS, "007", "thé", "]0;title") if each not in out] == []
    assert not {"\x1b", "\x07"} & set(out)


def test_the_summary_shows_ids_without_obeying_them(command, run):
    status, out, _ = command("replay", run.parent / "log.jsonl", "--out", run)
    assert status == 0
    assert "]0;title" in out
    assert not {"\x1b", "\x07"} & set(out)


def test_an_error_shows_ids_without_obeying_them(command, run):
    status, _, err = command("sql", run, "SELECT item_id::INTEGER FROM samples WHERE click = 1")
    assert status == 1
    assert "]0;title" in err
    assert not {"\x1b", "\x07"} & set(err)


@pytest.mark.parametrize("format", ["table", "csv", "json"])
@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELEC 1", "syntax error"),
        ("FROM sample_", "sample_"),
        ("SELECT clik FROM samples", "clik"),
        ("SELECT user_id::INTEGER FROM samples", "ann"),
    ],
)
def test_a_bad_query_ends_with_its_cause(command, run, format, query, cause):
    status, out, err = command("sql", run, query, "--format", format)
    assert (status, out) == (1, "")
    assert err.startswith("nearline: ")
    assert cause in err


@pytest.mark.parametrize("format", ["table", "csv", "json"])
@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("DESCRIBE samples", "click_final"),
        ("SHOW TABLES", "predictions"),
        ("SUMMARIZE samples", "item_id"),
        ("EXPLAIN SELECT item_id FROM samples", "item_id"),
        ("PIVOT samples ON user_id USING count(*) GROUP BY click", "ann"),
        ("SELECT 'left' AS a, 'right' AS a", "right"),
        ("CREATE TABLE result AS SELECT 41 AS n; SELECT n + 1 FROM result;", "42"),
        ("SELECT user_id FROM samples -- why", "ann"),
    ],
)
def test_any_statement_with_a_result_is_printed(command, run, format, query, shown):
    status, out, err = command("sql", run, query, "--format", format)
    assert (status, err) == (0, "")
    assert shown in out


def test_a_query_cannot_change_the_runs_views(command, run):
    assert command("sql", run, "DROP VIEW samples").status == 0
    assert len(json.loads(command("sql", run, ITEMS, "--format", "json").out)) == 11


def test_a_folder_that_is_no_run_is_named_and_not_made(command, tmp_path):
    status, _, err = command("sql", tmp_path / "typo", "SELECT 1")
    assert status == 1
    assert f"{tmp_path / 'typo'} is not a run" in err
    assert list(tmp_path.iterdir()) == []
