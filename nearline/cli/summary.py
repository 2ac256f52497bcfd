"""Printing a run's summary."""

from shlex import quote
from typing import Any

import msgspec

from nearline.cli.screen import Screen, time
from nearline.measures import Rows
from nearline.run import Run
from nearline.summary import Summary, summarise

_REASONS = 5


def print_summary(run: Run, as_json: bool = False) -> None:
    summary = summarise(run)
    if as_json:
        print(msgspec.json.encode(summary).decode())
        return
    screen = Screen()
    for section in (_events, _metrics, _stages, _arms, _alerts):
        section(screen, summary)
    screen.heading("What to try next")
    folder = quote(str(run.path))
    for line in (
        f"nearline drift {folder}",
        f"nearline monitor {folder}",
        f"nearline sql {folder} \"FROM metrics WHERE scope = 'period' ORDER BY task, period\"",
        f'nearline sql {folder} "FROM samples LIMIT 10"',
        f"nearline releases {folder}",
        f"nearline serve {folder}",
        "nearline replay YOUR_LOG --out RUN --config YOUR.toml    # docs/logs.md shows how",
    ):
        screen.line(line)


def _events(screen: Screen, summary: Summary) -> None:
    screen.heading("Where every event went")
    screen.table(
        ("type", "used", "repeat", "organic"),
        ((name, *counts.values()) for name, counts in summary.events.items()),
    )
    notes = [f"Rejected records: {sum(row['records'] for row in summary.rejected):,}"]
    for row in summary.rejected[:_REASONS]:
        notes.append(f"  {row['records']:,}: {row['reason']}, as at {row['example']}")
    if summary.late:
        notes.append(
            f"Events that came late, or again, and were taken at the clock: {summary.late:,}"
        )
    if summary.overlap:
        notes.append(f"Records that the replayed history already covered: {summary.overlap:,}")
    if summary.waiting:
        notes.append(
            f"Impressions still waiting for labels: {summary.waiting:,}. "
            "Later events go on with them; --close-windows ends their wait."
        )
    for name, model in summary.trainer["models"].items():
        if model["set_aside"]:
            notes.append(f"{name} set aside {model['set_aside']:,} rows with a non-finite loss.")
    if unheld := summary.trainer["unheld_corrections"]:
        notes.append(f"{unheld:,} late labels are in `samples`, but came too late to be learned.")
    for note in notes:
        screen.line(note)


def _metrics(screen: Screen, summary: Summary) -> None:
    if not summary.metrics:
        screen.heading("No metrics yet: no label's window has ended")
        return
    screen.heading(f"Metrics as served, on final labels since {time(summary.metrics_since)}")
    names = ("model", "task", "impressions", "auc", "user_auc", "log_loss", "calibration")
    overall = [row for row in summary.metrics if row["scope"] == "all"]
    screen.table(names, ([row[name] for name in names] for row in overall), text_columns=2)


def _stages(screen: Screen, summary: Summary) -> None:
    if not summary.stages:
        screen.heading("No stages yet: no period has ended")
        return
    latest = summary.stages[0]
    caution = " (provisional: no full window yet)" if latest["provisional"] else ""
    screen.heading(f"Stages in the period from {time(latest['period'])}{caution}")
    served = next(iter(summary.trainer["models"]))
    tasks = list(summary.events)[1:]
    auc = {(r["stage"], r["task"]): r["auc"] for r in summary.metrics if r["model"] == served}
    screen.table(
        ("stage", "users", "share", *(f"{task} auc" for task in tasks)),
        (
            (
                r["stage"],
                r["users"],
                f"{r['share']:.1%}",
                *(auc.get((r["stage"], t)) for t in tasks),
            )
            for r in summary.stages
        ),
    )


def _arms(screen: Screen, summary: Summary) -> None:
    def rows(kind: str, arms: Rows) -> list[tuple[Any, ...]]:
        return [(kind, a["arm"], round(a["trials"]), a["mean"], f"{a['best']:.0%}") for a in arms]

    best = rows("new item", summary.best_items)
    best += rows("category, for new users", summary.best_categories)
    if best:
        screen.heading("Best arms")
        names = ("bandit", "arm", "recent trials", "mean reward", "chance best")
        screen.table(names, best, text_columns=2)


def _alerts(screen: Screen, summary: Summary) -> None:
    if summary.alerts:
        screen.heading("Resolved alerts and notices, and the last of each kind")
    for row in summary.alerts:
        screen.line(f"{row['alerts']:,} {row['kind']}, {time(row['ts'])}: {row['detail']}")
    screen.verdict(summary.headline, summary.open_alerts, summary.unchecked)
