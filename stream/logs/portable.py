"""A file's rows as JSON objects that mean, each by itself, what they meant in the file.

A file lends its rows an epoch unit, a decimal mark, a type and a place. A Kafka record has none of
these, so they are written into it where it would otherwise be read differently.
"""

from collections.abc import Callable

from stream.logs import cells, objects
from stream.logs.cells import literal
from stream.logs.columns import ORIGIN, VERDICT, matches
from stream.logs.formats import Chunk
from stream.logs.records import (
    COMMA,
    LONGEST_RAW,
    OTHER_UNIT,
    TOO_NEW,
    UNTYPED,
    RecordQuery,
    Rules,
    origin,
    spelled_kinds,
)
from stream.logs.slates import per_item
from stream.logs.times import Epoch, as_time, record_epoch

_NUMBERS = ("value", "position", "propensity", "number_", "delay_", "label_")


class PortableQuery:
    """A cell's text is in `given_<key>`, and what replaces it, if anything, in `new_<key>`."""

    def __init__(self, chunk: Chunk, rules: Rules, epoch: Epoch | None) -> None:
        self._chunk, self._rules, self._epoch = chunk, rules, epoch
        self._mapping = rules.mapping
        self._respellings = self._choose_respellings()

    def sql(self) -> str:
        """Each row's `line`, `ts`, `kind`, `user_id`, the text of its time, and its `record`."""
        new = self._new_cells()
        members: dict[str, str] = {}
        for key in new:
            # One column may be read under several keys.
            column = self._column(self._rules.wanted[key])
            members[column] = f"coalesce({members.get(column, 'NULL')}, new_{key})"
        members[VERDICT] = self._verdict()
        if self._mapping.keep_repeats:
            members[ORIGIN] = "CASE WHEN given_origin IS NULL THEN own_origin END"
        plainly_broken = cells.among("broken", [objects.NOT_AN_OBJECT, objects.EMPTY])
        return f"""SELECT line, ts, kind, user_id, given_ts, CASE
                WHEN {plainly_broken} AND NOT prefix(record, chr(65279)) THEN record
                WHEN broken IS NOT NULL THEN {stand_in("broken", f"left(record, {LONGEST_RAW})")}
                WHEN coalesce({", ".join(members.values())}) IS NULL THEN record
                ELSE {objects.patched("record", members)} END AS record
            FROM (
                SELECT {", ".join(["*", *(f"{sql} AS new_{key}" for key, sql in new.items())])}
                FROM ({self._rows()})
            )"""

    def _rows(self) -> str:
        chunk, wanted = self._chunk, self._rules.wanted
        carried = {
            f"given_{key}": cells.trimmed(chunk.cells.get(wanted.get(key, ""), "NULL::VARCHAR"))
            for key in ("type", "ts", "item_id", "origin", *self._respellings)
        }
        carried |= {
            "broken": "fault",
            "record": f"""CASE WHEN fault IS NULL THEN {chunk.record}
                ELSE {objects.UNENDED} END""",
            "own_origin": origin(chunk, self._rules),
            "topic_type": "implied" if chunk.messages else "NULL::VARCHAR",
        }
        query = RecordQuery(chunk, self._rules, self._epoch, carried).sql()
        if not self._mapping.slates:
            return query
        same = ", ".join(
            f"any_value({key}) AS {key}" for key in ["ts", "kind", "user_id", *carried]
        )
        return f"SELECT line, arg_min(reason, slot) AS reason, {same} FROM ({query}) GROUP BY line"

    def _choose_respellings(self) -> dict[str, Callable[[str], str]]:
        """How to rewrite each cell that the file's unit or decimal mark bears on."""
        commas = self._rules.decimal == ","
        retimed = commas or self._epoch != record_epoch(self._mapping)
        labels = {
            f"label_{self._rules.layout.kinds[task]}": label
            for task, label in self._mapping.label_columns.items()
        }
        respellings: dict[str, Callable[[str], str]] = {}
        for key, name in self._rules.wanted.items():
            label = labels.get(key)
            if name not in self._chunk.cells or (label and label.ids):
                continue
            if key == "ts" or key.startswith("time_") or (label and label.time == label.column):
                if retimed:
                    respellings[key] = self._time
            elif commas and key.startswith(_NUMBERS):
                respellings[key] = _number
        return respellings

    def _new_cells(self) -> dict[str, str]:
        mapping, layout = self._mapping, self._rules.layout
        texts = {key: f"given_{key}" for key in ["item_id", *self._respellings]}
        lists = per_item(texts, mapping, layout) if mapping.slates else {}
        new = {}
        for key, respell in self._respellings.items():
            new[key] = respell(texts[key])
            if key in lists:
                parts = f"list_transform({lists[key]}, lambda part: {respell('trim(part)')})"
                new[key] = f"""CASE WHEN {lists[key]} IS NULL THEN {new[key]}
                    WHEN list_count({parts}) > 0 THEN to_json(list_transform({lists[key]},
                        lambda part: coalesce({respell("trim(part)")}, part)))::VARCHAR END"""
        if "type" in self._rules.wanted:
            names = {kind: name for name, kind in spelled_kinds(mapping, layout).items()}
            named = " ".join(f"WHEN {kind} THEN {literal(name)}" for kind, name in names.items())
            new["type"] = (
                f"CASE WHEN given_type IS NULL THEN CASE kind {named} ELSE topic_type END END"
            )
        return new

    def _time(self, cell: str) -> str:
        form, decimal = self._mapping.time_format, self._rules.decimal
        in_file = as_time(cell, self._epoch, form, decimal)
        alone = as_time(cell, record_epoch(self._mapping), form, ".")
        written = f"try(strftime(make_timestamp({in_file}), '%Y-%m-%dT%H:%M:%S.%f+00:00'))"
        return f"""CASE WHEN {cells.as_number(f"replace({cell}, ',', '.')", ".")} IS NULL THEN NULL
            WHEN {in_file} IS DISTINCT FROM {alone} THEN coalesce({written}, {cell}) END"""

    def _verdict(self) -> str:
        """The reason of a rejected row that might pass, or fail differently, by itself."""
        misread = f"(prefix(reason, 'unreadable') OR {cells.among('reason', [COMMA, TOO_NEW])})"
        changed = " OR ".join(["false", *(f"new_{key} IS NOT NULL" for key in self._respellings)])
        doubtful = "true" if self._rules.decimal == "," else changed
        return f"""CASE WHEN {cells.among("reason", [UNTYPED, OTHER_UNIT])}
            OR ({misread} AND ({doubtful})) THEN reason END"""

    def _column(self, name: str) -> str:
        columns = self._chunk.columns
        return next((columns[place] for place in matches(name, columns)), name)


def stand_in(reason: str, raw: str) -> str:
    """SQL for a record that is sent in place of a row that cannot be, to be rejected for it."""
    return objects.built([(VERDICT, reason), ("raw", raw)])


def _number(cell: str) -> str:
    return f"""CASE WHEN contains({cell}, ',') AND {cells.as_number(cell, ",")} IS NOT NULL
        THEN replace({cell}, ',', '.') END"""
