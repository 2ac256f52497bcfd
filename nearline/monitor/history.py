"""The charts' lines, from the lake's small tables. None grows with the users or the run's age."""

from datetime import datetime, timedelta

from nearline.config import from_plain
from nearline.drift import Drift
from nearline.horizon import read_horizon
from nearline.measures import Query, Row, Rows
from stream.duration import DAY, HOUR, MINUTE, SECOND, to_datetime
from trainers.checkpoints import Manifest

_PERIODS, _FLOW_PERIODS, _FEWEST_PERIODS = 200, 31, 14
_AFTER = 7  # periods that are shown after the last impression
_POINTS = 400  # of a line
_SCORED = 360  # periods times models times tasks
_ALERTS, _REASONS = 200, 20
_RECORDS = (
    "(SELECT hour, type, events FROM traffic UNION ALL SELECT hour, NULL, records FROM rejects)"
)
_EARLIEST = -500_000 * DAY  # well within what a datetime can hold
_WIDTHS = (SECOND, 10 * SECOND, MINUTE, 5 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR)


class History:
    """The periods from `start` to `end`. A line is a row of lists, in the order of time."""

    periods = _PERIODS

    def __init__(self, query: Query, manifest: Manifest) -> None:
        self.query, self.config = query, from_plain(manifest.config)
        self.horizon = read_horizon(query, manifest, self.config.time.lateness)
        self._period = int(self.config.lifecycle.period)
        self._clock = self.horizon.clock or 0
        self._shown = self.horizon.shown_until or self._clock
        # A clock that runs on with no impressions must not push them all out of the charts.
        self._end = min(self._clock, self._shown + _AFTER * self._period)
        self.start, self.end = self._back(_PERIODS), _time(self._end)
        # Tables of hours show the whole silence.
        self._hours = min(self.start, _time(self._end - 2 * DAY)), _time(self._clock)

    def alerts(self) -> Row:
        """The open ones, and then the newest."""
        rows = self.query(f"""
            SELECT *, count(*) OVER () AS total FROM (
                SELECT kind, opened, resolved, detail, resolution, false AS notice FROM incidents
                UNION ALL
                SELECT kind, ts, NULL, detail, NULL, true FROM alerts WHERE state = 'notice'
            )
            ORDER BY notice OR resolved IS NOT NULL, opened DESC, kind LIMIT {_ALERTS}
        """)
        return {"rows": rows, "total": rows[0]["total"] if rows else 0}

    def shares(self) -> Rows:
        lists = _lists("period", "users", "share", "active_share", "provisional")
        return self.query(
            f"SELECT stage, {lists} FROM stage_counts WHERE period BETWEEN ? AND ? GROUP BY stage",
            self.start,
            self.end,
        )

    def moves(self) -> Rows:
        return self.query(
            f"""
            SELECT period, complete, list((from_stage, to_stage, users)::STRUCT(
                source TEXT, target TEXT, users BIGINT) ORDER BY from_stage, to_stage) AS cells
            FROM stage_moves WHERE period BETWEEN ? AND ? GROUP BY ALL
            ORDER BY period DESC LIMIT {_FLOW_PERIODS}
            """,
            self.start,
            self.end,
        )

    def distributions(self, period: datetime | None, reference: datetime | None) -> Rows:
        return self.query(
            f"""
            SELECT measure, model, task, period, {_lists("high", "users")}
            FROM distributions WHERE period IN (?, ?) GROUP BY measure, model, task, period
            """,
            period,
            reference,
        )

    def behaviour(self, drift: Drift) -> Rows:
        """Everyone's rates, and those of the groups that are now furthest from the reference."""
        times = self.start, _time(self._shown)
        width = _width(self._span("behaviour", "ts", *times), HOUR)
        return self.query(
            f"""
            SELECT task, field, value, {_lists("ts", "rate", "usual", "predicted")} FROM (
                SELECT task, field, value, ts, {_ratio("labels")} AS rate,
                    {_ratio("expected")} AS usual, {_ratio("by_stages")} AS predicted
                FROM behaviour
                WHERE ts BETWEEN ? AND ? AND (field IS NULL OR [task, field, value] IN ?)
                QUALIFY ts = max(ts) OVER (PARTITION BY task, field, value, epoch_us(ts) // {width})
            )
            GROUP BY task, field, value
            """,
            *times,
            [[row["task"], row["field"], row["value"]] for row in drift.behaviour] or [[""]],
        )

    def quality(self, period: datetime | None) -> Row:
        """By period, and pooled over the window before `period` and all that came after."""
        config = self.config
        periods = max(_SCORED // (len(config.models) * len(config.tasks)), _FEWEST_PERIODS)
        figures = ("impressions", "positives", "auc", "calibration", "log_loss")
        rounded = ", ".join(f"round({name}, 5) AS {name}" for name in figures)
        rows = f"SELECT scope, model, task, stage, period, {rounded} FROM quality_since(?)"
        last = _time(min(self._clock - config.feature_settings.hold, self._shown))
        since = min(last, period or last) - timedelta(microseconds=config.lifecycle.window)
        [first] = self.query(
            "SELECT min(start_ts) AS since FROM score_counts WHERE start_ts >= ?", since
        )
        return {
            "lines": self.query(
                f"""
                SELECT model, task, stage, {_lists("period", "auc", "calibration", "log_loss")}
                FROM ({rows}) WHERE period <= ? GROUP BY model, task, stage
                """,
                self._back(min(periods, _PERIODS)),
                self.end,
            ),
            "pooled": self.query(f"{rows} WHERE period IS NULL", since),
            "since": first["since"],
        }

    def traffic(self) -> Row:
        """Events by type, and rejects as no type, in each `width` seconds that had any."""
        width = _width(self._span(_RECORDS, "hour", *self._hours), HOUR)
        lines = self.query(
            f"""
            SELECT type, {_lists("ts", "events")} FROM (
                SELECT type, epoch_us(hour) // {width} * {width // SECOND} AS ts,
                    sum(events)::BIGINT AS events
                FROM {_RECORDS} WHERE hour BETWEEN ? AND ? GROUP BY ALL
            )
            GROUP BY type
            """,
            *self._hours,
        )
        return {"width": width // SECOND, "traffic": lines}

    def rejects(self) -> Rows:
        return self.query(
            f"""
            SELECT reason, sum(records)::BIGINT AS records, max(hour) AS last,
                arg_max(example, hour) AS example
            FROM rejects WHERE hour >= ? GROUP BY reason ORDER BY 2 DESC, 1 LIMIT {_REASONS}
            """,
            self._hours[0],
        )

    def speed(self) -> Row:
        """By the wall clock, over the last day on which the trainer ran."""
        [last] = self.query("SELECT coalesce(epoch_us(max(wall)), 0) AS wall FROM throughput")
        start, end = _time(last["wall"] - DAY), _time(last["wall"])
        width = _width(self._span("throughput", "wall", start, end), SECOND)
        [lines] = self.query(
            f"""
            SELECT {_lists("ts", "events", "lag")} FROM (
                SELECT max(wall) AS ts, round(avg(events_per_second), 1) AS events,
                    round(max(lag_seconds), 1) AS lag
                FROM throughput WHERE wall >= ? GROUP BY epoch_us(wall) // {width}
            )
            """,
            start,
        )
        return {name: values or [] for name, values in lines.items()}

    def _back(self, periods: int) -> datetime:
        return _time((self._end // self._period - periods + 1) * self._period)

    def _span(self, table: str, time: str, start: datetime, end: datetime) -> int:
        """From the table's first row in that time to its end."""
        [rows] = self.query(f"SELECT min({time}) AS first FROM {table} WHERE {time} >= ?", start)
        return (end - (rows["first"] or end)) // timedelta(microseconds=1)


def _width(span: int, least: int) -> int:
    """A round length of time, of which `span` has no more than a line has points."""
    least = max(span // _POINTS, least)
    return next((width for width in _WIDTHS if width >= least), -(-least // DAY) * DAY)


def _lists(*names: str) -> str:
    """In the order of the first."""
    return ", ".join(f"list({name} ORDER BY {names[0]}) AS {name}" for name in names)


def _ratio(labels: str) -> str:
    return f"round({labels} / nullif(trials, 0), 7)"


def _time(ts: int) -> datetime:
    return to_datetime(max(ts, _EARLIEST)).replace(tzinfo=None)
