"""Times in files: epoch numbers in the file's unit, ISO text, or text in a given format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stream.duration import NEVER
from stream.errors import InputError
from stream.logs.cells import as_number, literal
from stream.logs.mapping import InputMapping

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}

# 1990 and 2065 in epoch seconds. No number is within these years in two units.
FIRST_SECOND, LAST_SECOND = 6.3e8, 3e9
_FIRST_DAY, _LAST_DAY = 32_874, 60_268  # The same years, as a spreadsheet counts days.
YEAR_ONE = -62_135_596_800_000_000
_DIGITS_OF_A_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}")


@dataclass(frozen=True)
class Epoch:
    """How a file's numbers are times. A time before `least` is not in the unit of the others.

    With `dated`, `unit` is only for numbers that are a date of our time in no unit. With no
    `unit`, those are not times.
    """

    unit: str | None = "ms"
    least: int | None = None
    dated: bool = False


def record_epoch(mapping: InputMapping) -> Epoch:
    """For a record that has no file to judge its unit by."""
    if mapping.time_unit != "auto":
        return Epoch(mapping.time_unit)
    return Epoch(None if mapping.time_format else "ms", dated=True)


def dated_epoch(numbers: Sequence[float]) -> Epoch | None:
    """The unit in which sorted, positive `numbers` are dates of our time, if there is one."""
    low, middle = numbers[len(numbers) // 10], numbers[len(numbers) // 2]
    for unit, size in MICROSECONDS.items():
        # Milliseconds counted from 0 pass through the range of seconds, but do not start in it.
        first = low if unit == "s" else middle
        if first * size / 1e6 >= FIRST_SECOND and middle * size / 1e6 < LAST_SECOND:
            return Epoch(unit, round(middle / 100 * size))
    return None


def judge_epoch(numbers: Sequence[float], path: Path) -> Epoch:
    """As `dated_epoch`, else milliseconds, unless the numbers may be no epoch times at all."""
    middle = numbers[len(numbers) // 2]
    dates = sum(bool(_DIGITS_OF_A_DATE.fullmatch(f"{number:.15g}")) for number in numbers)
    if dates > 0.9 * len(numbers):
        raise InputError(
            f"{path}: times such as {middle:.15g} may be dates or epoch numbers; set "
            '[input] time_format (such as "%Y%m%d") or time_unit'
        )
    if numbers[0] > _FIRST_DAY and numbers[-1] < _LAST_DAY and any(n % 1 for n in numbers):
        raise InputError(
            f"{path}: times such as {middle:.15g} look like a spreadsheet's day numbers; save "
            "them as dates, or set [input] time_unit if they are epoch numbers"
        )
    return dated_epoch(numbers) or Epoch()


def as_time(cell: str, epoch: Epoch | None, time_format: str | None, decimal: str) -> str:
    """SQL for a cell in microseconds, or null. With no `epoch`, numbers are not times."""
    readings = []
    if time_format:
        readings.append(f"epoch_us(try_strptime({cell}, {literal(time_format)})::TIMESTAMPTZ)")
    if epoch:
        readings.append(_as_epoch(cell, epoch, decimal))
    # Without the test for a year first, DuckDB reads 01-02-03 as a day of the year 1.
    readings.append(
        rf"""CASE WHEN {cell} LIKE '____-%' OR {cell} LIKE '____/%' THEN epoch_us(coalesce(
            try_cast({cell} AS TIMESTAMPTZ),
            try_cast(regexp_replace({cell}, ' ([+-][\d:]+)$', '\1') AS TIMESTAMPTZ))) END"""
    )
    return f"coalesce({', '.join(readings)})"


def _as_epoch(cell: str, epoch: Epoch, decimal: str) -> str:
    number = as_number(cell, decimal)

    def counted_in(unit: str) -> str:
        # The cap keeps a huge number from overflowing; it is still refused as being in the future.
        scaled = f"try_cast(least({number} * {MICROSECONDS[unit]:e}, {-NEVER}) AS BIGINT)"
        exact = f"try_cast({cell} AS BIGINT) // 1000"
        return f"coalesce({exact}, {scaled})" if unit == "ns" else scaled

    cases = [
        f"""WHEN {number} >= {FIRST_SECOND * 1e6 / size:e}
            AND {number} < {LAST_SECOND * 1e6 / size:e}
            THEN {counted_in(unit)}"""
        for unit, size in sorted(MICROSECONDS.items(), key=lambda pair: pair[0] != "ms")
        if epoch.dated
    ]
    if epoch.unit:
        cases.append(f"WHEN isfinite({number}) THEN {counted_in(epoch.unit)}")
    return f"CASE {' '.join(cases)} END"


def is_too_early(ts: str) -> str:
    return f"{ts} < {YEAR_ONE}"
