"""Users' stage histories: the only part of the page that reads a table with a row for each user."""

from features.settings import STAGES
from nearline.monitor.history import History
from nearline.views import quoted
from stream.duration import SECOND

# The numbers that a report has room for, of about three bytes each.
ROOM = 2_000_000
_ABOUT_USER = 20  # what an id and its times cost, in numbers


def one(history: History, user_id: str) -> list:
    return _histories(history, "user_id = ?", user_id)


def most_active(history: History) -> tuple[list, bool]:
    """All users if they fit, or else those with the most impressions in the latest window."""
    [size] = history.query(
        """
        SELECT coalesce(sum(users), 0)::BIGINT AS rows, count(DISTINCT period) AS periods,
            max(period) FILTER (impressions > 0) AS last
        FROM stage_counts WHERE period BETWEEN ? AND ?
        """,
        history.start,
        history.end,
    )
    [arrived] = history.query(
        "SELECT coalesce(sum(users), 0)::BIGINT AS users FROM stage_moves "
        "WHERE from_stage = 'arriving' AND period >= ?",
        history.start,
    )
    numbers = 3 + len(history.config.tasks)
    if size["rows"] * numbers + arrived["users"] * _ABOUT_USER <= ROOM:
        return _histories(history, "true"), True
    most = ROOM // (size["periods"] * numbers + _ABOUT_USER)
    chosen = f"""user_id IN (
        SELECT user_id FROM stages WHERE period = ? ORDER BY impressions DESC, user_id LIMIT {most}
    )"""
    return _histories(history, chosen, size["last"]), False


def _histories(history: History, which: str, *parameters: object) -> list:
    """For each user: the id, when first and last seen, and a row of numbers for each period.

    A row has the period's number since 1970, the stage's, and the window's counts.
    """
    counts = ", ".join(quoted(f"n_{task}") for task in history.config.tasks)
    period = f"epoch_us(period) // {int(history.config.lifecycle.period)}"
    rows = history.query(
        f"""
        SELECT user_id, epoch_us(min(first_seen)) // {SECOND}, epoch_us(max(last_seen)) // {SECOND},
            list([{period}, list_position(?, stage) - 1, impressions, {counts}] ORDER BY period)
        FROM stages WHERE period BETWEEN ? AND ? AND {which} GROUP BY user_id ORDER BY user_id
        """,
        list(STAGES),
        history.start,
        history.end,
        *parameters,
    )
    return [list(row.values()) for row in rows]
