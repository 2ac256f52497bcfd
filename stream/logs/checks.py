"""Why files cannot be learned from, said with the setting that mends it."""

from collections import Counter
from collections.abc import Sequence

import duckdb

from stream.duration import NEVER, to_datetime
from stream.errors import InputError, suggestion
from stream.events import IMPRESSION, UNDATED, EventLayout
from stream.logs.columns import field_keys, id_key, matches
from stream.logs.mapping import InputMapping
from stream.logs.records import COMMA, OTHER_UNIT, TOO_NEW, TOO_OLD, missing
from stream.logs.slates import UNEVEN
from stream.logs.staging import StagedFile

# A share of fewer records says little about a file.
_JUDGED_ALONE = 10
_USUAL_NAMES = {
    "ts": ("timestamp", "time", "event_time", "datetime", "created_at", "time_ms", "date"),
    "item_id": ("item", "product_id", "video_id", "movie_id", "article_id", "sku"),
    "user_id": ("user", "uid", "visitor_id", "customer_id", "member_id"),
    "type": ("event", "event_type", "event_name", "action", "behavior", "behavior_type"),
    "click": ("clicked", "is_click", "reward", "label"),
    "purchase": ("purchased",),
}
_TIMES = 'set [input] time_format, such as "%d/%m/%Y %H:%M:%S"'
_COMMAS = 'for decimal commas in CSV, set [input] decimal = ","; thousands must not be grouped'
_REMEDIES = {
    "unknown type": "name each type in [tasks], [input.types] or [input] exposure",
    "missing type": "see [input.columns] type",
    "unreadable ts": _TIMES,
    "unreadable valid_from": _TIMES,
    "unreadable time": _TIMES,
    COMMA: _COMMAS,
    "unreadable label": "a label is 1, 0, true, false, yes, no or a number; see [input.labels]",
    "invalid UTF-8": "set [input] encoding",
    "item_id is a list": "add [input.slates] for rows that list their items",
    "not a whole JSON": "JSON logs have one object on each line",
    "position": 'if the column means something else, set [input.columns] position = ""',
    UNEVEN: "see [input.slates], and `ids = true` for a label that lists items",
    OTHER_UNIT: "see [input] time_unit",
    TOO_NEW: "see [input] time_unit and time_zone",
    TOO_OLD: "an earlier log had later times; replay them all together into a new run",
}


def check_required_columns(file: StagedFile, mapping: InputMapping, layout: EventLayout) -> None:
    """Refuse a file that lacks a column without which its rows are lost or misread."""
    role = file.source.role
    absent = [key for key in file.wanted if key not in file.found]
    if role == "log":
        needed = [key for key in ("type", "ts", "item_id") if missing(key) in file.reasons]
        if not file.found:
            needed.append("ts")
        # JSON may leave a label out wherever it is not set.
        if "type" not in file.found and file.format != "json":
            needed += [key for key in absent if key.startswith("label_")]
    else:
        table = mapping.table(role)
        needed = [id_key(role), *(["ts"] if table and table.valid_from else [])]
    for key in needed:
        if key in absent and file.columns:
            raise _no_column([file], key, _setting(key, role, layout))


def check_named_columns(
    files: Sequence[StagedFile], mapping: InputMapping, layout: EventLayout
) -> None:
    """Refuse a config that names a column which no file has."""
    found = {key for file in files for key in file.found}
    if any(file.format == "archive" for file in files):
        found.add("type")  # Its topics may have implied every one.
    logs = [file for file in files if file.source.role == "log"]
    for key in logs[0].wanted if logs else ():
        if key in found:
            continue
        if key in field_keys(layout):
            raise _no_column(files, key, _setting(key, "log", layout))
        if key in mapping.columns or key[-1].isdigit():
            raise _no_column(logs, key, _setting(key, "log", layout))


def check_overlooked_columns(file: StagedFile, mapping: InputMapping, layout: EventLayout) -> None:
    """Refuse to read a log as anonymous, or as all impressions, when it plainly is not."""
    for key in ("user_id",) if mapping.labels else ("user_id", "type"):
        if key in file.wanted and key not in file.found and (usual := _usual(key, file.columns)):
            raise InputError(
                f"{file.source.path} has no column {file.wanted[key]!r}, but it has {usual!r}. "
                f'Set [input.columns] {key} = "{usual}", or {key} = "" if it has none'
            )
    if not mapping.labels and "type" in file.wanted and "type" not in file.found:
        for task in layout.tasks:
            if usual := _usual(task, file.columns):
                raise InputError(
                    f"{file.source.path} has no column {file.wanted['type']!r}, so each row is an "
                    f"impression, and {usual!r} would not be read. In a --config file, set "
                    f'[input.labels] {task} = "{usual}", or [input.columns] type = "" if it is '
                    "no label"
                )


def check_decimal_mark(db: duckdb.DuckDBPyConnection, number: int, file: StagedFile) -> None:
    """Refuse a file whose fractions mostly have commas.

    Only its round numbers would be learned from, with 1.500 misread as one and a half.
    """
    commas = file.reasons.get(COMMA, 0)
    keys = [key for key in file.found if key.startswith(("number_", "value", "propensity"))]
    if file.format == "csv" and commas > 1 and keys:
        fraction = " OR ".join(f"{key} <> floor({key})" for key in keys)
        query = f"SELECT count(*) FROM accepted WHERE file = {number} AND ({fraction})"
        if commas >= db.execute(query).fetchall()[0][0]:
            raise InputError(f"{file.source.path} has {commas:,} numbers with a comma: {_COMMAS}")


def check_rejected(db: duckdb.DuckDBPyConnection, files: Sequence[StagedFile], most: float) -> None:
    """Judge the new logs together, then each file alone: a learned file is never read again."""
    new = {n: file for n, file in enumerate(files) if file.source.after == NEVER}
    groups = [{n: file for n, file in new.items() if file.source.role == "log"}]
    groups += [
        {n: file}
        for n, file in new.items()
        if (file.records >= _JUDGED_ALONE and file.format != "archive") or file.source.role != "log"
    ]
    for group in groups:
        records = sum(file.records for file in group.values())
        rejected = sum(file.rejected for file in group.values())
        if rejected > most * records:
            where = next(iter(group.values())).source.path if len(group) == 1 else "the logs"
            raise InputError(
                f"{rejected:,} of {records:,} records in {where} were rejected, more than "
                f"[input] max_rejected = {most:g} allows:{_top_reasons(db, group)}"
            )


def check_timed(
    db: duckdb.DuckDBPyConnection, files: Sequence[StagedFile], layout: EventLayout
) -> None:
    """Refuse to send a log in which no time is readable, since a run would reject all of it."""
    counts = db.execute(
        """SELECT file, count(*), count(ts), min(line), arg_min(untimed, line)
        FROM outgoing GROUP BY file ORDER BY file"""
    ).fetchall()
    if not counts:
        raise InputError(
            f"there are no records in {_listed([str(f.source.path) for f in files], 3)}"
        )
    any_timed = any(timed for _, _, timed, _, _ in counts)
    for number, records, timed, line, text in counts:
        file = files[number]
        if timed or (any_timed and (records < _JUDGED_ALONE or file.format == "archive")):
            continue
        if "ts" in file.wanted and "ts" not in file.found and file.columns:
            raise _no_column([file], "ts", _setting("ts", "log", layout))
        remedy = _TIMES if "ts" in file.found else _REMEDIES["not a whole JSON"]
        raise InputError(
            f"no record in {file.source.path} has a readable time; "
            f"line {line} has {text!r}: {remedy}"
        )


def no_impressions(
    db: duckdb.DuckDBPyConnection,
    files: Sequence[StagedFile],
    mapping: InputMapping,
    layout: EventLayout,
) -> InputError:
    logs = {n: file for n, file in enumerate(files) if file.source.role == "log"}
    if not any(file.records for file in logs.values()):
        paths = _listed([str(file.source.path) for file in logs.values()], 3)
        return InputError(f"no impressions to learn from: there are no records in {paths}")
    names = {kind: name for name, kind in layout.kinds.items()} | {IMPRESSION: mapping.exposure}
    seen = db.execute(
        f"""SELECT kind, unknown_type, count(*) AS n FROM staged WHERE file IN {list(logs)}
        AND (kind IS NOT NULL OR unknown_type IS NOT NULL)
        GROUP BY ALL ORDER BY n DESC, 1, 2 LIMIT 8"""
    ).fetchall()
    types = ", ".join(f"{text or names[kind]} ({count:,})" for kind, text, count in seen)
    reasons = _top_reasons(db, logs)
    if any(kind == IMPRESSION for kind, _, _ in seen):
        return InputError(f"no impressions to learn from, since all were rejected:{reasons}")
    return InputError(
        f"no impressions to learn from: no record has the type {mapping.exposure!r}. "
        f"Types seen: {types or 'none'}. Set [input] exposure to the type that shows an item"
        + (f". Rejected:{reasons}" if reasons else "")
    )


def check_tables_agree(
    db: duckdb.DuckDBPyConnection, files: Sequence[StagedFile], layout: EventLayout
) -> None:
    """Refuse a table that gives one id two values at one time: the order of rows must not count."""
    for role in ("users", "items"):
        parts = [n for n, file in enumerate(files) if file.source.role == role]
        keys = [key for key in field_keys(layout) if any(key in files[n].found for n in parts)]
        if not keys:
            continue
        key = id_key(role)
        clash = db.execute(
            f"""SELECT {key}, ts, min([file, line]) AS one, max([file, line]) FROM accepted
            WHERE file IN {parts} GROUP BY {key}, ts
            HAVING {" OR ".join(f"min({k}) <> max({k})" for k in keys)} ORDER BY one LIMIT 1"""
        ).fetchone()
        if clash:
            name, ts, *places = clash
            where = " and ".join(f"{files[n].source.path}:{line}" for n, line in places)
            raise InputError(
                f"{where} give {key} {name!r} different values"
                + (
                    f", and the table is undated. Keep one row, or set [input.{role}] valid_from"
                    if ts == UNDATED
                    else f" from {to_datetime(ts):%Y-%m-%d %H:%M:%S}. Keep one row"
                )
            )


def _top_reasons(db: duckdb.DuckDBPyConnection, files: dict[int, StagedFile]) -> str:
    reasons = sum((Counter(file.reasons) for file in files.values()), Counter[str]())
    text = ""
    for reason, count in sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))[:3]:
        mine = f"WHERE reason = ? AND file IN {list(files)}"
        [(number, line, raw)] = db.execute(
            f"SELECT file, line, raw FROM rejects {mine} ORDER BY file, line LIMIT 1", [reason]
        ).fetchall()
        if reason == "unknown type":
            types = db.execute(
                f"""SELECT unknown_type FROM staged {mine}
                GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 9""",
                [reason],
            ).fetchall()
            reason += f" ({_listed([name for (name,) in types], 8)})"
        text += f"\n  {count:,} {reason}, such as {files[number].source.path}:{line}: {raw[:160]!r}"
        if remedy := next((r for start, r in _REMEDIES.items() if reason.startswith(start)), None):
            text += f"\n    {remedy}"
    return text


def _setting(key: str, role: str, layout: EventLayout) -> str:
    if role != "log":
        return f"[input.{role}] {'valid_from' if key == 'ts' else 'id'}"
    if name := field_keys(layout).get(key):
        return f"[features], or [input.columns] {name}"
    if key[-1].isdigit():
        return f"[input.labels] {list(layout.tasks)[int(key.partition('_')[2])]}"
    return f"[input.columns] {key}"


def _no_column(files: Sequence[StagedFile], key: str, setting: str) -> InputError:
    name = next(file.wanted[key] for file in files if key in file.wanted)
    columns = list(dict.fromkeys(column for file in files for column in file.columns))
    where = f"{files[0].source.path} has no" if len(files) == 1 else "no file has a"
    usual = _usual(key, columns)
    hint = f" (did you mean {usual!r}?)" if usual else suggestion(name, columns)
    if not all(column.isprintable() and "\\x" not in column for column in columns):
        return InputError(f"{files[0].source.path} is not text in UTF-8; set [input] encoding")
    return InputError(
        f"{where} column {name!r}{hint}; see {setting}. Columns found: {_listed(columns, 40)}"
    )


def _usual(key: str, columns: Sequence[str]) -> str | None:
    names = (key, *_USUAL_NAMES.get(key, ()))
    return next((columns[at] for name in names for at in matches(name, columns)), None)


def _listed(names: Sequence[str], most: int) -> str:
    shown = ", ".join(name[-200:] for name in names[:most])
    return (shown or "none") + (", ..." if len(names) > most else "")
