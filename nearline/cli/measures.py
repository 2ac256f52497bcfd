"""Printing a run's verdict and its drift measures."""

from features.settings import STAGES
from nearline.cli.screen import Screen, time
from nearline.drift import Drift
from nearline.measures import Row
from trainers.monitoring.census.tables import ARRIVING, EXPIRED, PREFERENCE, PSEUDO_LABEL

_MEANS = {PSEUDO_LABEL: "{task} pseudo-label", PREFERENCE: "{task} preference ({model})"}
_COMPARED = ("now", "reference", "change", "PSI", "noise", "")


def print_drift(drift: Drift) -> None:
    screen = Screen()
    screen.verdict(drift.headline, drift.open_alerts, drift.unchecked)
    if drift.clock:
        screen.line(f"The run's clock is at {time(drift.clock)}.")
    if drift.live_at:
        screen.line(f"Its trainer last reported at {time(drift.live_at)}, by the wall clock.")
    if drift.period:
        for section in (_stages, _moves, _measures, _segments):
            section(screen, drift)
    elif drift.clock:
        screen.heading("No measures yet: no period has ended")
    _behaviour(screen, drift)
    if raised := [row for row in drift.raised if row["resolved"]]:
        screen.heading("Raised in that time, and resolved")
        screen.incidents(raised)
    if resolved := [row for row in drift.resolved_alerts if row not in raised]:
        screen.heading("Recently resolved")
        screen.incidents(resolved)


def _stages(screen: Screen, drift: Drift) -> None:
    against = f"against the reference of {time(drift.reference)}"
    if drift.reference in (None, drift.period):
        against = "which is the reference" if drift.reference else "provisional"
    unfinished = "" if drift.complete else "unfinished "
    screen.heading(f"Stages in the {unfinished}period from {time(drift.period)}, {against}")
    screen.table(
        (
            "stage",
            "users",
            "of all",
            "of active",
            "reference",
            "change",
            "noise",
            "thin",
            "periods",
        ),
        (
            (
                row["stage"],
                row["users"],
                *(_percent(row[name]) for name in ("share", "active_share", "reference_share")),
                _percent(row["change"], "+"),
                _percent(row["noise"]),
                row["thin"],
                row["median_periods"] and f"{row['median_periods']}{'+' * row['at_least']}",
            )
            for row in drift.stages
        ),
    )
    screen.line(drift.evidence["sentence"])
    screen.line(
        "Of the new, {first_seen:,} were first seen in the window, {too_little_evidence:,} more "
        "have too little evidence, and {low_click_rate:,} have a low click rate.".format(
            **drift.evidence["new"]
        )
    )


def _moves(screen: Screen, drift: Drift) -> None:
    users = {(row["from_stage"], row["to_stage"]): row["users"] for row in drift.moves}
    targets = (*STAGES, EXPIRED)
    cells = {s: [users.get((s, t), 0) for t in targets] for s in (*STAGES, ARRIVING)}
    cells["all"] = [sum(column) for column in zip(*cells.values(), strict=True)]
    screen.heading("Moves since the period before")
    screen.table(("from, to", *targets, "all"), ((s, *row, sum(row)) for s, row in cells.items()))


def _measures(screen: Screen, drift: Drift) -> None:
    if not drift.measures:
        return
    compared = any(row["psi"] is not None for row in drift.measures)
    screen.heading(
        "Active users" + " against the reference (* is beyond sampling noise)" * compared
    )
    screen.table(
        ("", *_COMPARED),
        ((_MEANS.get(r["measure"], "{what}").format(**r), *_compared(r)) for r in drift.measures),
    )
    if any(row["model"] and row["psi"] for row in drift.measures):
        screen.line("Preferences also move as the model learns, which the noise leaves out.")


def _segments(screen: Screen, drift: Drift) -> None:
    if drift.segments:
        screen.heading("Segments whose stages moved most, and the share that did")
        screen.table(
            ("segment", "stage", *_COMPARED),
            ((_group(r["field"], r["segment"]), r["stage"], *_compared(r)) for r in drift.segments),
            text_columns=2,
        )


def _behaviour(screen: Screen, drift: Drift) -> None:
    names = ("task", "trials", "labels", "expected", "by stages", "z")
    for is_group, title in ((False, "Behaviour"), (True, "Groups furthest from the reference")):
        if rows := [row for row in drift.behaviour if (row["field"] is not None) == is_group]:
            screen.heading(f"{title} in the day to {time(rows[0]['ts'])}")
            screen.table(
                ("who", *names),
                (
                    (
                        _group(row["field"], row["value"]) if is_group else "everyone",
                        row["task"],
                        *(_whole(row[n]) for n in ("trials", "labels", "expected", "by_stages")),
                        None if row["z"] is None else f"{row['z']:+.1f}",
                    )
                    for row in rows
                ),
                text_columns=2,
            )


def _compared(row: Row) -> tuple[str | None, ...]:
    # The means of a rare task are fractions of a per cent.
    digits = 1 if row["value"] >= 0.05 else 2 if row["value"] >= 0.005 else 3
    figures = [_percent(row[name], "", digits) for name in ("value", "reference")]
    distances = [None if row[name] is None else f"{row[name]:.4f}" for name in ("psi", "noise")]
    beyond = row["psi"] is not None and row["psi"] > row["noise"]
    return *figures, _percent(row["change"], "+", digits), *distances, "*" * beyond


def _group(field: str, value: str | None) -> str:
    return f"no {field}" if value is None else f"{field}={value}"


def _percent(share: float | None, sign: str = "", digits: int = 1) -> str | None:
    return None if share is None else f"{share:{sign}.{digits}%}"


def _whole(count: float | None) -> int | None:
    return None if count is None else round(count)
