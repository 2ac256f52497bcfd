"""Headings, lines and tables on a terminal, where a user's text stays text."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.table import Table

from nearline.cli.messages import printable

# Where no terminal sets the width, as in cron's mail, no row is folded.
_UNBOUNDED = 10_000


class Screen:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = _UNBOUNDED

    def heading(self, text: str, style: str = "bold") -> None:
        self._console.print(f"\n{_cell(text)}", style=style, soft_wrap=True)

    def line(self, text: str) -> None:
        self._console.print(f"  {_cell(text)}", soft_wrap=True)

    def table(
        self, names: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1
    ) -> None:
        table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
        for index, name in enumerate(names):
            is_text = index < text_columns
            table.add_column(_cell(name), justify="left" if is_text else "right", overflow="fold")
        for row in rows:
            table.add_row(*map(_cell, row))
        self._console.print(table)

    def verdict(
        self, headline: str, open_alerts: Sequence[dict[str, Any]], unchecked: Iterable[str]
    ) -> None:
        self.heading(headline, "bold red" if open_alerts else "bold")
        self.incidents(open_alerts)
        for sentence in unchecked:
            self.line(sentence)

    def incidents(self, rows: Iterable[dict[str, Any]]) -> None:
        for row in rows:
            ended = f"resolved {time(row['resolved'])}" if row["resolved"] else "OPEN"
            self.line(f"{row['id']}, raised {time(row['opened'])}, {ended}")
            self.line(f"  {row['detail']}")


def time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC" if moment else "-"


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # A new line in an id could pass for a line of ours.
        return printable(value).replace("\n", r"\n")
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else f"{value:,}"
