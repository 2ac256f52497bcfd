"""The query that turns a chunk of text cells into typed records, each with its fault if any."""

from dataclasses import dataclass

from stream.events import IMPRESSION, ITEM_UPDATE, UNDATED, USER_UPDATE, EventLayout
from stream.logs import cells, objects
from stream.logs.cells import literal
from stream.logs.columns import field_keys
from stream.logs.formats import Chunk
from stream.logs.mapping import InputMapping, Label
from stream.logs.slates import one_row_per_item
from stream.logs.sources import Role
from stream.logs.times import MICROSECONDS, Epoch, as_time, is_too_early

TOO_OLD = "older than what the run still holds"
TOO_NEW = "over an hour ahead of the wall clock"
OTHER_UNIT = "ts is not in the unit of the rest of its file"
UNTYPED = "missing type"
COMMA = "a number has a comma"
LONGEST_RAW = 65_536
LONGEST_ID = 4096
_IDS = ("user_id", "item_id", "impression_id", "event_id")


@dataclass(frozen=True)
class Rules:
    """What holds for every chunk of one file."""

    role: Role
    mapping: InputMapping
    layout: EventLayout
    wanted: dict[str, str]
    decimal: str
    earliest: str | None  # These two are SQL.
    latest: str
    digest: str = ""


class RecordQuery:
    """Built in three layers: text in `"key"`, its reading in `key_as`, then the staged columns."""

    def __init__(
        self, chunk: Chunk, rules: Rules, epoch: Epoch | None, carried: dict[str, str] | None = None
    ) -> None:
        """`carried` is SQL over the chunk for further columns, which are staged as they are."""
        self._chunk, self._rules, self._epoch = chunk, rules, epoch
        self._mapping, self._layout = rules.mapping, rules.layout
        self._is_log = rules.role == "log"
        self._present = {key: name for key, name in rules.wanted.items() if name in chunk.cells}
        self._readings: dict[str, str] = {}
        self._staged = {key: f'"{key}"' for key in carried or ()}
        self._carried = dict(carried or {})
        if chunk.messages:
            self._carried |= {"implied": "implied", "place": "place"}
        # The first condition that holds gives the record's reason.
        self._faults: list[tuple[str, str]] = []
        self._read_kind()
        self._read_ts()
        self._read_ids()
        self._read_numbers()
        self._read_categories()
        for task, label in self._mapping.label_columns.items():
            if f"label_{self._layout.kinds[task]}" in self._present:
                self._read_label(task, label)
        self._bound_ts()

    @property
    def columns(self) -> list[str]:
        """What the query stages besides `line`, `slot`, `reason` and `raw`."""
        return list(self._staged)

    def sql(self) -> str:
        readings = ", ".join(f"{sql} AS {key}_as" for key, sql in self._readings.items())
        staged = ", ".join(f'{sql} AS "{key}"' for key, sql in self._staged.items())
        faults = " ".join(f"WHEN {test} THEN {literal(reason)}" for test, reason in self._faults)
        shown = objects.built((name, f'"{key}"') for key, name in self._present.items())
        # Every item of a slate has the faults of its row, and one copy of the row is enough.
        again = f"slot > 1 AND {cells.among('reason', ['unknown type', TOO_OLD, TOO_NEW])}"
        return f"""
            SELECT line, slot, reason, {staged},
                CASE WHEN reason IS NOT NULL AND NOT ({again}) THEN left(coalesce(
                    {objects.UNENDED}, {shown}), {LONGEST_RAW})
                END AS raw
            FROM (
                SELECT *, coalesce(fault, CASE {faults} END) AS reason
                FROM (SELECT *, {readings} FROM ({self._text()}))
            )"""

    def _text(self) -> str:
        found = {key: self._chunk.cells[name] for key, name in self._present.items()}
        found = dict.fromkeys(["type", "ts", *_IDS], "NULL::VARCHAR") | found
        named = ", ".join(f'{sql} AS "{key}"' for key, sql in (found | self._carried).items())
        trimmed = ", ".join(cells.trimmed(f'"{key}"') + f' AS "{key}"' for key in found)
        verdict = found.get("verdict")
        fault = f"coalesce(fault, nullif(left({verdict}, 100), ''))" if verdict else "fault"
        rows = f"""SELECT * REPLACE ({trimmed})
            FROM (SELECT line, raw, {fault} AS fault, {named} FROM {self._chunk.rows})"""
        if self._is_log and self._mapping.slates:
            return one_row_per_item(rows, self._present, self._mapping, self._layout)
        return f"SELECT *, 1 AS slot FROM ({rows})"

    def _read(self, key: str, reading: str, staged: str | None = None) -> None:
        self._readings[key] = reading
        self._staged[key] = staged or f"{key}_as"

    def _unreadable(self, key: str) -> str:
        return cells.is_unreadable(f'"{key}"', f"{key}_as", self._mapping.nulls)

    def _time(self, key: str) -> str:
        return as_time(key, self._epoch, self._mapping.time_format, self._rules.decimal)

    def _read_kind(self) -> None:
        mapping = self._mapping
        if not self._is_log:
            self._read("kind", str(USER_UPDATE if self._rules.role == "users" else ITEM_UPDATE))
        elif is_all_impressions(self._chunk, mapping):
            self._read("kind", str(IMPRESSION))
        else:
            kinds = spelled_kinds(mapping, self._layout)
            exact = " ".join(f"WHEN {literal(name)} THEN {kind}" for name, kind in kinds.items())
            loose = " ".join(f"WHEN {_loose(literal(n))} THEN {kind}" for n, kind in kinds.items())
            other = f"CASE {_loose(cells.as_id('type', ()))} {loose} END"
            read, untyped = f"CASE type {exact} ELSE {other} END", "type IS NULL"
            if self._chunk.messages:
                ours = self._layout.kinds | {mapping.exposure: IMPRESSION}
                implied = " ".join(f"WHEN {literal(name)} THEN {n}" for name, n in ours.items())
                plainly = IMPRESSION if mapping.labels or not mapping.column("type") else "NULL"
                read = f"""CASE WHEN type IS NOT NULL THEN {read} WHEN implied IS NULL
                    THEN {plainly} ELSE CASE implied {implied} END END"""
                untyped += " AND implied IS NULL AND kind_as IS NULL"
            self._read("kind", read)
            written = "coalesce(type, implied)" if self._chunk.messages else "type"
            self._staged["unknown_type"] = f"CASE WHEN kind_as IS NULL THEN left({written}, 40) END"
            self._faults += [(untyped, UNTYPED), ("kind_as IS NULL", "unknown type")]

    def _read_ts(self) -> None:
        self._read("ts", self._time("ts"), None if self._is_log else f"coalesce(ts_as, {UNDATED})")
        name = "ts" if self._is_log else "valid_from"
        self._faults.append(
            (f"{self._unreadable('ts')} OR {is_too_early('ts_as')}", f"unreadable {name}")
        )
        if self._is_log:
            self._faults.append(("ts_as IS NULL", "missing ts"))

    def _bound_ts(self) -> None:
        if not self._is_log:
            return
        if self._epoch and self._epoch.least:
            least = self._epoch.least
            small = f"CASE WHEN ts_as < {least} THEN try_cast(ts AS DOUBLE) IS NOT NULL END"
            self._faults.append((f"kind_as >= {IMPRESSION} AND {small}", OTHER_UNIT))
        self._faults.append((f"ts_as > {self._rules.latest}", TOO_NEW))
        if self._rules.earliest:
            old = f"kind_as >= {IMPRESSION} AND ts_as < {self._rules.earliest}"
            self._faults.append((old, TOO_OLD))

    def _read_ids(self) -> None:
        for key in _IDS:
            self._read(key, cells.as_id(key, self._mapping.nulls) if key in self._present else key)
            if key in self._present:
                flaws = [
                    (cells.is_nested(key), f"{key} is a list or an object"),
                    (cells.is_rounded(key), f"{key} was saved as a float and has lost digits"),
                    (f"strlen({key}) > {LONGEST_ID}", f"{key} is longer than {LONGEST_ID} bytes"),
                ]
                cases = " ".join(f"WHEN {test} THEN {n}" for n, (test, _) in enumerate(flaws))
                self._readings[f"{key}_flaw"] = f"CASE {cases} END"
                self._faults += [(f"{key}_flaw_as = {n}", why) for n, (_, why) in enumerate(flaws)]
                self._staged[key] = f"CASE WHEN {key}_flaw_as IS NULL THEN {key}_as END"
        self._faults += [
            (f"user_id_as IS NULL AND kind_as = {USER_UPDATE}", missing("user_id")),
            (f"item_id_as IS NULL AND kind_as <> {USER_UPDATE}", missing("item_id")),
        ]
        if self._mapping.keep_repeats and self._is_log:
            name = origin(self._chunk, self._rules)
            if "origin" in self._present:
                name = f"coalesce(left(origin, {LONGEST_ID}), {name})"
            given = self._staged["event_id"]
            self._staged["event_id"] = f"coalesce({given}, concat_ws(':', {name}, slot))"

    def _read_numbers(self) -> None:
        numbers = {key: key for key in ("value", "position", "propensity")}
        fields = {k: name for k, name in field_keys(self._layout).items() if k.startswith("number")}
        for key, name in (numbers | fields).items():
            if key in self._present:
                read = cells.as_flag if key in fields else cells.as_number
                finite = f"CASE WHEN isfinite({key}_as) THEN {key}_as END"
                self._read(key, read(f'"{key}"', self._rules.decimal), finite)
                comma = f"regexp_full_match({key}, '-?[0-9][0-9. ]*,[0-9]+')"
                self._faults += [
                    (f"CASE WHEN {key}_as IS NULL THEN {comma} END", COMMA),
                    (self._unreadable(key), f"unreadable number in {name}"),
                ]
        limits = {
            # Data frames fill the value of other events with NaN.
            "value": ("kind_as >= 0 AND NOT isfinite(value_as)", "value is not finite"),
            "position": (
                "NOT isnan(position_as) AND (position_as NOT BETWEEN 0 AND 1e9 "
                "OR position_as <> floor(position_as))",
                "position is not a whole number from 0 up",
            ),
            "propensity": (
                "NOT isnan(propensity_as) AND propensity_as NOT BETWEEN 0 AND 1",
                "propensity is not between 0 and 1",
            ),
        }
        self._faults += [limit for key, limit in limits.items() if key in self._present]
        position = "try_cast(position_as AS INTEGER)" if "position" in self._present else "NULL"
        if self._is_log and self._mapping.slates:
            position = f"coalesce({position}, if(kind_as = {IMPRESSION}, slot, NULL))"
        self._staged["position"] = position

    def _read_categories(self) -> None:
        for key in self._present:
            if key.startswith("category") or key in ("release", "variant"):
                self._read(key, cells.as_category(f'"{key}"', self._mapping.nulls))

    def _read_label(self, name: str, label: Label) -> None:
        """Stage `label_<n>`, the label's time where it is set, and `value_<n>`."""
        n, task, decimal = self._layout.kinds[name], self._layout.tasks[name], self._rules.decimal
        key, time, delay = f"label_{n}", f"time_{n}", f"delay_{n}"
        exposed = f"kind_as = {IMPRESSION}"
        reached = f"{key}_as > 0"
        if label.ids:
            separator = self._mapping.slates.separator if self._mapping.slates else ","
            listed = f"""list_transform({cells.as_list(key, separator)},
                lambda part: {cells.as_id("trim(part)", self._mapping.nulls)})"""
            self._readings[key] = listed
            reached = f"list_contains({key}_as, item_id_as)"
        elif label.time == label.column:
            self._readings[key] = f"({self._time(key)} <> 0)::INTEGER"
        elif task.min_value is None:
            self._readings[key] = cells.as_flag(key, decimal)
        else:
            self._readings[key] = cells.as_number(key, decimal)
            reached = f"{key}_as >= {task.min_value!r}::DOUBLE"
            self._staged[f"value_{n}"] = f"{key}_as"
        if not label.ids:
            # NaN, which stands for a gap, compares above every number.
            reached += f" AND isfinite({key}_as)"
            bad = f"{exposed} AND ({self._unreadable(key)} OR isinf({key}_as))"
            self._faults.append((bad, f"unreadable label {name}"))
        reached, when = f"{exposed} AND {reached}", "ts_as"
        if time in self._present:
            self._readings[time] = self._time(time)
            when = f"greatest(ts_as, {time}_as)"
            self._faults += [
                (f"{reached} AND {self._unreadable(time)}", f"unreadable time of label {name}"),
                (f"{reached} AND {time}_as > {self._rules.latest}", TOO_NEW),
            ]
        if delay in self._present:
            self._readings[delay] = cells.as_number(delay, decimal)
            waited = f"{delay}_as * {MICROSECONDS[label.delay_unit]:e}"
            when = f"""ts_as + CASE WHEN {delay}_as > 0 AND NOT isnan({delay}_as)
                THEN least({waited}, {task.window - 1})::BIGINT ELSE 0 END"""
            self._faults.append(
                (f"{reached} AND {self._unreadable(delay)}", f"unreadable delay of label {name}")
            )
        self._staged[key] = f"CASE WHEN {reached} THEN {when} END"


def is_all_impressions(chunk: Chunk, mapping: InputMapping) -> bool:
    typed = mapping.column("type") in chunk.cells or mapping.columns.get("type")
    return not (typed or chunk.messages)


def spelled_kinds(mapping: InputMapping, layout: EventLayout) -> dict[str, int]:
    """The `kind` of each type that a record may name."""
    ours = layout.kinds | {mapping.exposure: IMPRESSION}
    kinds = {theirs: ours[name] for theirs, name in mapping.types.items()}
    for name, kind in ours.items():
        if kind != IMPRESSION or name == mapping.exposure:
            kinds.setdefault(name, kind)
    return kinds


def origin(chunk: Chunk, rules: Rules) -> str:
    """SQL for a name that only this record has, and that it has whenever it is read."""
    return "place" if chunk.messages else f"{literal(rules.digest[:16] + ':')} || line"


def missing(key: str) -> str:
    return f"missing {key}"


def _loose(text: str) -> str:
    return f"translate(lower({text}), ' _-', '')"
