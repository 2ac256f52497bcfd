"""A row that lists several items, as a row for each."""

from collections.abc import Collection

from stream.events import EventLayout
from stream.logs import cells
from stream.logs.columns import field_keys
from stream.logs.mapping import InputMapping

LONGEST_SLATE = 10_000
LARGEST_EVENTS = 4 << 20
TOO_LARGE = f"the record's events take over {LARGEST_EVENTS >> 20} MB"
UNEVEN = "a list is not as long as the slate"


def one_row_per_item(
    rows: str, present: Collection[str], mapping: InputMapping, layout: EventLayout
) -> str:
    """SQL for `rows` with a `slot` from 1, and each list of a slate replaced by its element.

    A row with a fault stays one row.
    """
    assert mapping.slates
    lists = per_item({key: f'"{key}"' for key in ["item_id", *present]}, mapping, layout)
    faults = [
        f"WHEN len(item_id_list) > {LONGEST_SLATE} THEN 'slate of over {LONGEST_SLATE} items'"
    ]
    ids = f"lambda part: {cells.as_id('trim(part)', mapping.nulls)}"
    for task, label in mapping.label_columns.items():
        if label.ids and (key := f"label_{layout.kinds[task]}") in present:
            listed = cells.as_list(key, mapping.slates.separator)
            faults.append(
                f"""WHEN NOT list_has_all(list_transform(item_id_list, {ids}),
                list_transform({listed}, {ids})) THEN 'a labelled item is not in the slate'"""
            )
    faults += [f"WHEN len({key}_list) <> len(item_id_list) THEN '{UNEVEN}'" for key in lists]
    # Judged before the row is multiplied, which could take gigabytes.
    shared = [f"if({key}_list IS NULL, {key}, NULL)" if key in lists else key for key in present]
    repeated = " + ".join(["0", *(f"coalesce(strlen({cell}), 0)" for cell in shared)])
    faults.append(
        f"WHEN len(item_id_list) * ({repeated}) > {LARGEST_EVENTS} THEN {cells.literal(TOO_LARGE)}"
    )
    split = ", ".join(f"{sql} AS {key}_list" for key, sql in lists.items())
    elements = ", ".join(
        f"""CASE WHEN {key}_list IS NULL THEN nullif("{key}", '[]')
            ELSE {cells.trimmed(f"{key}_list[slot]")} END AS "{key}" """
        for key in lists
    )
    return f"""
        SELECT * REPLACE ({elements}) FROM (
            SELECT *, unnest(generate_series(
                1, CASE WHEN fault IS NULL THEN coalesce(len(item_id_list), 1) ELSE 1 END)) AS slot
            FROM (
                SELECT * REPLACE (coalesce(fault, CASE {" ".join(faults)} END) AS fault)
                FROM (SELECT *, {split} FROM ({rows}))
            )
        )"""


def per_item(texts: dict[str, str], mapping: InputMapping, layout: EventLayout) -> dict[str, str]:
    """SQL for each cell that may have an element per item, as a list; null where it has not."""
    assert mapping.slates
    labels = {f"label_{layout.kinds[task]}": x for task, x in mapping.label_columns.items()}
    names = {key: key for key in ("position", "propensity", "value")} | field_keys(layout)
    lists = {}
    for key, text in texts.items():
        listed, name = cells.as_list(text, mapping.slates.separator), names.get(key)
        if key in labels and labels[key].ids:
            continue
        if key in labels or key in ("item_id", "position") or name in mapping.slates.per_item:
            lists[key] = listed
        elif key.startswith(("time_", "delay_")) or (name and name not in _shared(layout)):
            # Text may hold the separator by chance, so only a real list is one per item.
            lists[key] = f"""CASE WHEN {cells.is_nested(texts["item_id"])}
                AND {cells.is_nested(text)} THEN {listed} END"""
    return lists


def _shared(layout: EventLayout) -> tuple[str, ...]:
    return layout.fields.user + layout.fields.context
