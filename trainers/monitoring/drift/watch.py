"""Follows the outcomes and the summaries in event time, and judges them at each hour's end."""

from typing import Any

import numpy as np
import pyarrow as pa

from features.settings import FeatureSettings
from features.stages import DORMANT, StageRule
from features.users import IMPRESSIONS
from stream.columns import column
from stream.duration import NEVER
from stream.events import field_column
from stream.hashing import hash_text
from stream.state import Stateful
from trainers.held import HeldInputs
from trainers.lake import Lake
from trainers.monitoring.alerts import Alerts, when
from trainers.monitoring.drift import behaviour, shares
from trainers.monitoring.drift.behaviour import HOURS, Behaviour
from trainers.monitoring.drift.comparison import TRIALS
from trainers.monitoring.drift.episodes import Episodes
from trainers.monitoring.drift.groups import EVERYONE, FIRST_STRATUM, FIRST_VALUE, STAGE, Groups
from trainers.monitoring.drift.rows import behaviour_rows, stage_rows
from trainers.monitoring.drift.settings import DriftSettings
from trainers.monitoring.drift.shares import MEASURES, TURNOUT, Shares
from trainers.monitoring.feeds.watch import FeedWatch
from trainers.outcomes import KIND, KNOWN, SAMPLE

# The columns of a held row's `watched`.
_VARIANT, _STRATUM = range(2)
_UNWATCHED = -1
# A user's impressions stop counting at this many times the median user's in the window, or at the
# second number if that is more: a bot would hide any change in its group.
_HEAVY, _FEWEST_HEAVY = 20, 500
# An hour is judged with the next if it leaves fewer samples than this unjudged.
_FEWEST = 50
# The stages mean what they will mean for only the last part of the first window.
_SETTLED = 0.45
# A day with under this share of the usual traffic is a gap in the log.
_GAP = 0.1


class DriftWatch(Stateful):
    saved = (
        *("_groups", "_shares", "_episodes", "_hour", "_unjudged", "_heavy", "_gap"),
        *("_reference", "_staged_since", "_usual_traffic", "_catalogue"),
    )

    def __init__(
        self,
        settings: DriftSettings,
        features: FeatureSettings,
        rule: StageRule,
        held: HeldInputs,
        feeds: FeedWatch,
        alerts: Alerts,
        lake: Lake,
    ) -> None:
        self._settings, self._features, self._rule = settings, features, rule
        self._held, self._feeds, self._alerts, self._lake = held, feeds, alerts, lake
        layout, fields = features.layout, features.layout.fields
        self._tasks = list(layout.tasks)
        self._roles = np.isin(self._tasks, [*features.lifecycle.roles.values()])
        self._groups = Groups(fields, **behaviour.columns(features), **shares.columns(features))
        self._behaviour = Behaviour(features, self._groups, settings.min_change)
        self._calendar, self._catalogue = self._behaviour.calendar, self._behaviour.catalogue
        self._shares = Shares(features, self._groups, settings)
        self._episodes = Episodes(features, self._groups, alerts, settings.noise)
        self._keys = [2 + fields.categorical.index(name) for name in fields.user + fields.context]
        self._texts = [field_column(name) for name in fields.user + fields.context]
        self._texts.insert(self._groups.variant, "variant")
        self._hour: int | None = None  # the open one
        self._unjudged, self._heavy, self._usual_traffic = 0, -NEVER, 0.0
        self._gap = NEVER  # when the last one ended
        self._reference: int | None = None
        self._staged_since = NEVER  # when a reset last changed the thresholds

    def expose(self, exposures: pa.RecordBatch, rows: np.ndarray, stage: np.ndarray) -> None:
        shown, watched = column(exposures, "window")[:, IMPRESSIONS], self._held.table["watched"]
        watched[rows, _VARIANT] = hash_text(exposures["variant"])
        stratum = np.where(shown > 0, stage, DORMANT)
        watched[rows, _STRATUM] = np.where(shown > self._heavy, _UNWATCHED, stratum)

    def observe(
        self, through: int, outcomes: np.ndarray, rows: np.ndarray, samples: pa.RecordBatch | None
    ) -> None:
        """All the outcomes known by `through`, their held rows, and the lake's rows of samples."""
        features, hour, table = self._features, self._calendar.hour, self._held.table
        known, is_sample = outcomes[:, KNOWN] - features.lateness, outcomes[:, KIND] == SAMPLE
        at, keys = table["at"][rows], table["keys"][rows]
        table["watched"][rows[is_sample & (known < at + features.wait)], _STRATUM] = _UNWATCHED
        variants, strata = table["watched"][rows].T.copy()
        values = np.insert(keys[:, self._keys], self._groups.variant, variants, axis=1)
        pairs, done, sampled = keys[:, :2].copy(), 0, 0
        while True:
            if self._hour is None and done < len(known):
                self._hour = int(known[done]) // hour
            if self._hour is None:
                return
            # Groups change only at a day's end, so the hours before it can share a look-up.
            last = (self._hour // HOURS + 1) * HOURS
            part = slice(done, done := int(np.searchsorted(known, last * hour)))
            fresh = is_sample[part]
            if samples and fresh.any():
                texts = [samples[name].slice(sampled) for name in self._texts]
                self._groups.admit(values[part][fresh], texts, (last - HOURS) * hour)
                sampled += int(np.count_nonzero(fresh))
            groups = self._groups.find(values[part])
            self._shares.place(pairs[part][fresh, 0], groups[fresh])
            columns = (outcomes[part], at[part], pairs[part], strata[part], groups)
            ends = np.searchsorted(known[part], np.arange(self._hour, last + 1) * hour)
            for start, end in zip([0, *ends[1:-1]], ends[1:], strict=True):
                if start < end:
                    self._behaviour.count(*(each[start:end] for each in columns))
                    self._unjudged += int(np.count_nonzero(fresh[start:end]))
                if (self._hour + 1) * hour - 1 + features.lateness > through:
                    return
                self._close(self._hour)
                self._hour += 1
            if self._behaviour.is_empty():
                self._hour = None

    def summarise(self, summary: pa.RecordBatch, users: np.ndarray, stages: np.ndarray) -> None:
        """A complete period, to which the rule has been fitted."""
        groups, period = self._groups, int(column(summary, "period")[0])
        end, now = period + self._features.lifecycle.period, int(column(summary, "known")[0])
        counted = self._shares.count(summary, users, stages)
        self._lake.write("segment_stages", stage_rows(period, counted, groups))
        if self._reference is None:
            shown = column(summary, "window")[stages != DORMANT, IMPRESSIONS]
            self._heavy = int(max(_HEAVY * np.median(shown) if len(shown) else 0, _FEWEST_HEAVY))
        if self._reference != self._rule.reference:
            self._forget(now, "the log seems to have only now begun, so the reference starts again")
            self._reference = self._rule.reference
            if self._reference is not None:
                self._take_rates(end, first=True)
        if self._reference is None:
            return

        # Whoever has been away for two windows is known only once the log is that old.
        window, whole_since = self._calendar.window, np.full(len(MEASURES), self._gap)
        whole_since[:DORMANT] = self._stages_whole_since(now)
        known_since = self._known_since(self._features.lifecycle.period)
        known_since = np.maximum(known_since, groups["mixed"][:, None])
        ready = known_since <= end - window * (1 + (np.arange(len(MEASURES)) == DORMANT))
        ready &= (whole_since <= end - window) & (not self._episodes)
        if period == self._reference:
            ready[:, np.arange(len(MEASURES)) != DORMANT] = groups["mixed"][:, None] < end
        ready[:, TURNOUT] &= self._features.lifecycle.period >= self._calendar.day
        if (wanted := ready & (groups["shares"][..., TRIALS] == 0)).any():
            self._shares.take_reference(period, wanted)
        if self._settings.detect:
            hour, hours = end // self._calendar.hour - 1, self._calendar.days * HOURS
            readings = [self._shares.reading(period, self._catalogue.variance(hour, hours))]
            self._episodes.review(now, readings, whole_since)
            self._episodes.consider(now, readings, whole_since)

    def reset(self, now: int) -> None:
        """Take as the reference the first window to end from now on that follows the changes."""
        self._rule.thaw(self._episodes.last_change)
        self._forget(now, "the reference was reset")
        self._staged_since = now + self._features.lifecycle.period
        ready = self.status(now)["ready_at"]
        anew = "" if ready is None else f", and is taken anew at {when(ready)}"
        self._alerts.note(now, "reference_reset", f"The reference was reset{anew}.")

    def status(self, now: int) -> dict[str, Any]:
        known = now + 1 - self._features.lateness
        ready_at = self._rule.ready_at(known) if self._reference is None else None
        return {"reference": self._reference, "ready_at": ready_at, "detect": self._settings.detect}

    def _close(self, hour: int) -> None:
        calendar, ends_day = self._calendar, (hour + 1) % HOURS == 0
        end = (hour + 1) * calendar.hour
        self._behaviour.close(hour)
        if ends_day:
            traffic = self._behaviour.traffic(hour // HOURS, 1)[EVERYONE]
            self._gap = end if traffic < _GAP * self._usual_traffic else self._gap
            if self._reference is not None and not self._episodes:
                self._take_rates(end, first=False)
        if self._unjudged >= (1 if ends_day else _FEWEST):
            self._judge(hour, end - 1 + self._features.lateness, ends_day)
            self._unjudged = 0
        if ends_day:
            self._groups.make_room(self._behaviour.traffic(hour // HOURS, calendar.days))

    def _judge(self, hour: int, now: int, ends_day: bool) -> None:
        episodes, day = self._episodes, self._behaviour.last_day(hour)
        self._lake.write("behaviour", behaviour_rows(day, self._groups, of_all=ends_day))
        if not self._settings.detect:
            episodes.end_all(now, "detection was switched off")
        elif self._reference is not None:
            readings = [day, *self._behaviour.other_readings(hour)]
            whole_since = self._feeds.whole_since(now)
            episodes.blame_feed(now, whole_since >= now)
            whole_since = np.where(self._feeds.doubted(now), now, whole_since)
            staged = self._stages_whole_since(now) + self._calendar.window
            for each in readings:
                each.watched[FIRST_STRATUM:FIRST_VALUE] &= each.start >= staged
            if ends_day:
                whole = [each for each in readings if each.end - each.start >= self._calendar.day]
                episodes.review(now, whole, whole_since)
            episodes.consider(
                now,
                readings,
                whole_since,
                lambda: self._behaviour.since_the_days_before(hour, episodes.last_change),
            )

    def _take_rates(self, end: int, first: bool) -> None:
        """At `first` from whatever days are sound, and later on only from a full set of them."""
        groups, calendar = self._groups, self._calendar
        day, now = end // calendar.day - 1, end - 1 + self._features.lateness
        is_stratum = (groups["field"] == STAGE)[:, None]
        staged = max(self._staged_since, self._stages_whole_since(now) + calendar.window)
        whole = self._feeds.whole_since(now) + calendar.horizons
        since = np.maximum(self._known_since(calendar.day), whole)
        since = np.maximum(since, np.where(is_stratum, staged, NEVER))
        wanted_days = np.where(is_stratum, max(round(_SETTLED * calendar.days), 1), calendar.days)
        days = np.minimum(day + 1 - -(-since // calendar.day), wanted_days)
        ready = (days == wanted_days) | first & ~is_stratum & (days > 0)
        ready &= groups["rates"][..., TRIALS] == 0
        for count in np.unique(days[ready])[::-1]:
            self._behaviour.take_reference(day, int(count), ready & (days == count))
        if first:
            self._usual_traffic = self._behaviour.traffic(day, calendar.days)[0] / calendar.days

    def _known_since(self, unit: int) -> np.ndarray:
        """`[G, 1]`. A day or period that the log mostly covers counts as whole."""
        assert self._rule.start is not None
        return np.maximum(self._groups["seen"], self._rule.start - unit // 2)[:, None]

    def _stages_whole_since(self, now: int) -> int:
        return int(self._feeds.whole_since(now)[self._roles].max(initial=self._gap))

    def _forget(self, now: int, reason: str) -> None:
        self._episodes.end_all(now, reason)
        self._groups["rates"][:] = self._groups["fit"][:] = self._groups["shares"][:] = 0
        self._reference, self._usual_traffic = None, 0.0
