"""Write small logs, and read back all that a run made of them."""

import csv
import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from nearline.config import Config, from_plain
from trainers.lake import measures

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
START = 1_767_225_600_000  # 2026-01-01, in the milliseconds that these logs use

TASKS = ("click", "stay", "cart", "purchase")
SETTINGS = {
    "shards": 2,
    "tasks": {
        "click": {"window": "10m"},
        "stay": {"window": "10m", "after": "click", "min_value": 20},
        "cart": {"window": "10m", "after": "click"},
        "purchase": {"window": "3d", "after": "click"},
    },
    "features": {
        "user": ["segment"],
        "item": ["category"],
        "context": ["page"],
        "numeric": ["price"],
    },
    # Short enough for the stage thresholds to freeze within a small log.
    "lifecycle": {"window": "2d"},
    # Only the CPU repeats its results to the last bit.
    "trainer": {"device": "cpu", "tick": "6h"},
}

_RESULTS = {
    "samples": "FROM samples",
    "predictions": "FROM predictions",
    "stages": "FROM stages",
    "posteriors": "FROM posteriors",
    "set_aside": "FROM set_aside",
    "rejected": "SELECT reason, raw FROM rejected",
    "rejects": "SELECT reason, sum(records) FROM rejects GROUP BY reason",
    "alerts": "FROM alerts",
    "label alerts": "FROM alerts WHERE kind LIKE 'label%' OR kind LIKE 'stage%'",
    "pseudo-labels": "FROM distributions WHERE model IS NULL",
}
_RESULTS |= {
    name: f"SELECT COLUMNS(*)::VARCHAR FROM {name}"
    for name in measures(Config().layout)
    if name not in ("rejects", "throughput")
}
# Where two runs may differ in one of these, they may in those that follow from it.
_FOLLOWERS = {
    "predictions": ("alerts", "distributions", "score_counts"),
    "rejected": ("rejects", "alerts"),
}


def config(**tables):
    """The simulated shop's config, with whole tables replaced."""
    return from_plain(SETTINGS | tables)


def event(kind, ts, user="ann", item="hat", **more):
    return {"type": kind, "user_id": user, "item_id": item, "ts": START + ts} | more


def write_log(path, records):
    """In the format that the suffix names. In JSON Lines, text stands for a line as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jsonl":
        lines = (each if isinstance(each, str) else json.dumps(each) for each in records)
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return path
    names = list(dict.fromkeys(name for record in records for name in record))
    if path.suffix == ".parquet":
        pq.write_table(pa.table({n: [record.get(n) for record in records] for n in names}), path)
        return path
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, names)
        writer.writeheader()
        writer.writerows(records)
    return path


def rows(run, query, *parameters):
    return [tuple(row.values()) for row in run.sql(query, parameters).to_pylist()]


def results(run):
    manifest = run.manifest()
    with run.connect() as connection:
        views = {name: connection.sql(query).fetchall() for name, query in _RESULTS.items()}
    return views | {
        "tallies": [
            (kind, *each) for kind, tally in manifest.events.items() for each in tally.items()
        ],
        "counts": [(manifest.rejected, json.dumps(manifest.trainer | {"throughput": None}))],
    }


def assert_same(run, expected, but=()):
    """Both runs hold the same rows, to the last bit, and the comparison is not of empty views."""
    given, wanted = results(run), results(expected)
    assert all(wanted[name] for name in ("samples", "predictions", "stages", "posteriors"))
    but = [*but, *(follower for name in but for follower in _FOLLOWERS.get(name, ()))]
    for name in wanted:
        if name not in but:
            assert_same_rows(given[name], wanted[name], name)


def assert_same_rows(given, wanted, name=""):
    """In any order. A diff of thousands of rows would take pytest minutes to print."""
    extra, missing = Counter(given) - Counter(wanted), Counter(wanted) - Counter(given)
    assert not extra and not missing, (
        f"{name}: {extra.total()} rows too many, such as {list(extra)[:2]}, "
        f"and {missing.total()} of {len(wanted)} missing, such as {list(missing)[:2]}"
    )


def accounted(run):
    manifest = run.manifest()
    return manifest.rejected + sum(sum(tally.values()) for tally in manifest.events.values())


def countable(records):
    """How many of them `accounted` counts: all but the attribute updates."""
    return sum(not isinstance(r, dict) or r["type"] not in ("user", "item") for r in records)
