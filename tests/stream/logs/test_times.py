from datetime import datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream.duration import DAY, HOUR
from stream.errors import ConfigError, InputError
from stream.logs.records import OTHER_UNIT, TOO_NEW

NEW_YEAR = 1_767_225_600_000_000


@pytest.fixture
def timed(read, write):
    def timed(*times, **settings):
        records = [{"item_id": f"{n:03}", "ts": ts} for n, ts in enumerate(times)]
        return read(write("a.jsonl", records), first=False, **settings)

    return timed


@pytest.mark.parametrize(
    "ts",
    [
        1767225600.25,
        1767225600250,
        "1767225600250.0",
        1767225600250000,
        1767225600250000999,
        "2026-01-01T00:00:00.25Z",
        "2026-01-01 00:00:00.250",
        "2026-01-01T05:30:00.25+05:30",
        "2025-12-31 22:00:00.25 -0200",
        "2026/01/01 00:00:00.25 UTC",
    ],
)
def test_one_moment_in_many_spellings(timed, ts):
    assert timed(ts, "2026-01-01")["ts"] == [NEW_YEAR, NEW_YEAR + 250_000]


@pytest.mark.parametrize("times", [[0], [-5, 0, 1000, 600_000], range(0, 40 * 86_400_000, 10**8)])
def test_small_numbers_are_milliseconds(timed, times):
    assert timed(*times)["ts"] == [ts * 1000 for ts in times]


def test_a_stated_unit_is_not_judged(timed):
    assert timed(1767225600, time_unit="ms")["ts"] == [NEW_YEAR // 1000]
    assert timed(5, time_unit="s")["ts"] == [5_000_000]


def test_a_number_in_another_unit_than_its_file_is_rejected(timed):
    log = timed(*[NEW_YEAR // 1000] * 5, NEW_YEAR // 10**6, 0, NEW_YEAR, 1e300)
    assert log.faults == [(6, OTHER_UNIT), (7, OTHER_UNIT), (8, TOO_NEW), (9, TOO_NEW)]


@pytest.mark.parametrize("ts", ["01/02/2024", "01-02-03", "epoch", "inf", -1e300, True, [1]])
def test_what_is_no_time_is_rejected(timed, ts):
    assert timed(ts).faults == [(1, "unreadable ts")]


def test_a_spreadsheets_day_numbers_are_not_taken_for_milliseconds(timed):
    with pytest.raises(InputError, match="day numbers"):
        timed(46035.625, 46036)


def test_the_time_zone_applies_only_where_there_is_no_offset(timed):
    times = ["2026-01-01 01:00:00 CET", "2026-01-01 08:00", "2026-01-01T00:00:00Z", NEW_YEAR]
    assert timed(*times, time_zone="Asia/Shanghai")["ts"] == [NEW_YEAR] * 4


def test_ambiguous_dates_name_the_setting_that_settles_them(timed):
    for ts, time_format in [(20260102, "%Y%m%d"), ("02/01/2026", "%d/%m/%Y")]:
        with pytest.raises(InputError, match="time_format"):
            timed(ts, max_rejected=0.5)
        assert timed(ts, time_format=time_format)["ts"] == [NEW_YEAR + DAY]


def test_a_date_that_misses_the_format_is_not_an_epoch_number(timed):
    assert timed(20260101, 20261345, time_format="%Y%m%d").faults == [(2, "unreadable ts")]


@pytest.mark.parametrize("setting", [{"time_zone": "Mars/Olympus"}, {"time_format": "%Q"}])
def test_a_wrong_zone_or_format_is_a_config_error(timed, setting):
    with pytest.raises(ConfigError, match=f"input.{next(iter(setting))}"):
        timed(1, **setting)


@pytest.mark.parametrize(
    ("times", "hours"),
    [
        (pa.array([datetime(2026, 1, 1)], pa.timestamp("ns")), -1),
        (pa.array([datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=2)))]), -2),
        (pa.array([datetime(2026, 1, 1).date()]), -1),
    ],
)
def test_parquet_times(read, tmp_path, times, hours):
    pq.write_table(pa.table({"item_id": ["a"], "ts": times}), tmp_path / "a.parquet")
    log = read(tmp_path / "a.parquet", time_zone="Europe/Berlin")
    assert log["ts"] == [NEW_YEAR + hours * HOUR]
