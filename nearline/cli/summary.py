"""Printing a run's summary."""

from collections.abc import Iterable, Sequence
from shlex import quote
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table

from nearline.run import Run
from nearline.summary import Rows, Summary, summarise

_REASONS = 5


def print_summary(run: Run, as_json: bool = False) -> None:
    summary = summarise(run)
    if as_json:
        print(msgspec.json.encode(summary).decode())
        return
    console = Console(markup=False, highlight=False, emoji=False)
    for section in (_events, _metrics, _stages, _arms, _alerts):
        section(console, summary)
    _heading(console, "What to try next")
    folder = quote(str(run.path))
    for line in (
        f"nearline sql {folder} \"FROM metrics WHERE scope = 'period' ORDER BY task, period\"",
        f'nearline sql {folder} "PIVOT stages ON stage USING count(*) GROUP BY period ORDER BY 1"',
        f'nearline sql {folder} "FROM samples LIMIT 10"',
        f"nearline releases {folder}",
        f"nearline serve {folder}",
        "nearline replay YOUR_LOG --out RUN --config YOUR.toml    # docs/logs.md shows how",
    ):
        console.print(f"  {line}", soft_wrap=True)


def _events(console: Console, summary: Summary) -> None:
    _heading(console, "Where every event went")
    _table(
        console,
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
        console.print(f"  {_cell(note)}", soft_wrap=True)


def _metrics(console: Console, summary: Summary) -> None:
    if not summary.metrics:
        _heading(console, "No metrics yet: no label's window has ended")
        return
    since = f"{summary.metrics_since:%Y-%m-%d %H:%M}"
    _heading(console, f"Metrics as served, on final labels since {since} UTC")
    names = ("model", "task", "impressions", "auc", "user_auc", "log_loss", "calibration")
    overall = [row for row in summary.metrics if row["scope"] == "all"]
    _table(console, names, ([row[name] for name in names] for row in overall), text_columns=2)


def _stages(console: Console, summary: Summary) -> None:
    if not summary.stages:
        _heading(console, "No stages yet: no period has ended")
        return
    latest = summary.stages[0]
    caution = " (provisional: no full window yet)" if latest["provisional"] else ""
    _heading(console, f"Stages in the period from {latest['period']:%Y-%m-%d %H:%M} UTC{caution}")
    served = next(iter(summary.trainer["models"]))
    tasks = list(summary.events)[1:]
    auc = {(r["stage"], r["task"]): r["auc"] for r in summary.metrics if r["model"] == served}
    _table(
        console,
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


def _arms(console: Console, summary: Summary) -> None:
    def rows(kind: str, arms: Rows) -> list[tuple[Any, ...]]:
        return [(kind, a["arm"], round(a["trials"]), a["mean"], f"{a['best']:.0%}") for a in arms]

    best = rows("new item", summary.best_items)
    best += rows("category, for new users", summary.best_categories)
    if best:
        _heading(console, "Best arms")
        names = ("bandit", "arm", "recent trials", "mean reward", "chance best")
        _table(console, names, best, text_columns=2)


def _alerts(console: Console, summary: Summary) -> None:
    if summary.alerts:
        _heading(console, "Alerts, and the last of each kind")
    for row in summary.alerts:
        told = f"{row['alerts']:,} {row['kind']}, {row['ts']:%Y-%m-%d %H:%M} UTC: {row['detail']}"
        console.print(f"  {_cell(told)}", soft_wrap=True)


def _heading(console: Console, text: str) -> None:
    console.print(f"\n{text}", style="bold", soft_wrap=True)


def _table(
    console: Console, names: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1
) -> None:
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for index, name in enumerate(names):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console.print(table)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # An id may hold an escape sequence, which a terminal would obey.
        return value if value.isprintable() else repr(value)
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else f"{value:,}"
