"""Labels and features as docs/events.md and docs/features.md define them, by scanning the log.

An event is a dict over `EventLayout.schema`, in which a missing column is null. Every event is on
time. Nothing here is incremental, and nothing is shared with the feature job but the settings.
"""

from dataclasses import dataclass, field
from itertools import groupby, pairwise
from math import inf, nan

from stream.duration import DAY, NEVER, SECOND
from stream.events import IMPRESSION, ITEM_UPDATE, USER_UPDATE, field_column


@dataclass(eq=False)
class Event:
    """An impression or a label event that is no repeat."""

    row: dict
    # The impression that it counts for: itself, the one it labels, or None if it is organic.
    impression: "Event | None" = None
    fields: dict = field(default_factory=dict)
    labelled_at: dict = field(default_factory=dict)
    missed: "Event | None" = None  # the impression of an orphan

    def __post_init__(self):
        self.ts, self.kind = self.row["ts"], self.row["kind"]
        self.user, self.item = self.row.get("user_id"), self.row.get("item_id")


class Reference:
    """What a log gives once every window in it has ended.

    The documents leave some ties to a hash. `ties` settles them: it lists impressions in the order
    that they are taken, each as its `position`, which must tell it from the others, and its fields.
    It is consulted only to choose among answers that are equally right.
    """

    def __init__(self, log, settings, ties=()):
        self.settings = settings
        self._tasks = list(settings.layout.tasks.values())
        self._chosen = {tie["position"]: tie for tie in ties}
        rank = {tie["position"]: index for index, tie in enumerate(ties)}
        self._rows = sorted(
            log, key=lambda r: (r["ts"], r["kind"], rank.get(r.get("position"), inf))
        )

        self.events = []
        for row in self._rows:
            if row["kind"] >= IMPRESSION and not any(self._repeats(row, e) for e in self.events):
                self.events.append(Event(row))
        self.impressions = [event for event in self.events if event.kind == IMPRESSION]
        for shown in self.impressions:
            shown.impression, shown.fields = shown, self._fields(shown)
        for event in self.events:
            if (
                event.kind != IMPRESSION
                and (owner := self._owner(event))
                and self._sets(event, owner)
            ):
                event.impression, owner.labelled_at[event.kind] = owner, event.ts
            elif event.kind != IMPRESSION:
                event.missed = self._missed(event, owner)

    def tally(self):
        """Used, repeat and organic: for impressions, then for each task."""
        counts = []
        for kind in range(IMPRESSION, len(self._tasks)):
            taken = [event for event in self.events if event.kind == kind]
            used = sum(event.impression is not None for event in taken)
            given = sum(row["kind"] == kind for row in self._rows)
            counts.append([used, given - len(taken), len(taken) - used])
        return counts

    def sample(self, shown):
        """When the impression's sample is known, and its label bits."""
        end = shown.ts + self.settings.wait
        bits = sum(1 << task for task, ts in shown.labelled_at.items() if ts <= end)
        return end + self.settings.lateness, bits

    def corrections(self, shown):
        """When each of the impression's corrections is known, and the label bit that it adds."""
        return [
            (ts + self.settings.lateness, 1 << task)
            for task, ts in shown.labelled_at.items()
            if ts > shown.ts + self.settings.wait
        ]

    def responses(self):
        """For each label event: when it is known, its task, if it is an orphan, and `shown`."""
        for event in self.events:
            if event.kind != IMPRESSION:
                shown = event.impression.ts if event.impression else NEVER
                shown = min(event.missed.ts, event.ts) if event.missed else shown
                yield event.ts + self.settings.lateness, event.kind, bool(event.missed), shown

    def features(self, shown):
        """The exposure's `counts`, `idle`, `activity` and `window`, as nested lists."""
        now, fields = shown.ts, self.settings.layout.fields
        past = self._known(shown)
        counted = [event for event in past if event.impression]
        groups = [counted, [event for event in counted if event.item == shown.item]]
        for name in fields.item + fields.context:
            value = shown.fields[name]
            same = [event for event in counted if event.impression.fields[name] == value]
            groups.append([] if value is None else same)
        groups = [self._unexpired(group, now) for group in groups]
        life = self._unexpired(past, now)
        return {
            "counts": [self._decayed(group, now) for group in groups],
            "idle": [(now - group[-1].ts) / SECOND if group else nan for group in groups],
            "activity": self._activity(life, now),
            "window": self._window(life, now),
        }

    def histories(self, shown):
        """Every history that the impression may have, as (item, ts) pairs, latest first."""
        features = self.settings.features
        life = self._unexpired(self._known(shown), shown.ts)
        life = [e for e in life if e.kind != IMPRESSION or features.history_of_impressions]
        histories = {()}
        for (ts, _), tied in groupby(reversed(life), lambda event: (event.ts, event.kind)):
            items = [event.item for event in tied]
            histories = {
                longer
                for history in histories
                for longer in _continuations(history, items, ts, features.history)
            }
        return histories

    def summary(self, end, before=inf):
        """The rows of `stages` for the period that stops at `end`, from events `before` a time."""
        rows = []
        for user in sorted({event.user for event in self.events} - {None}):
            past = [e for e in self.events if e.user == user and e.ts < min(end, before)]
            if life := self._unexpired(past, end):
                rows.append(
                    {
                        "period": end - self.settings.lifecycle.period,
                        "user_id": user,
                        "first_seen": life[0].ts,
                        "last_seen": life[-1].ts,
                        "window": self._window(life, end - 1),
                    }
                )
        return rows

    def summaries(self, clock):
        """The rows of every period that is complete at `clock`."""
        period, lateness = self.settings.lifecycle.period, self.settings.lateness
        first = (self.events[0].ts // period + 1) * period
        return [
            {"known": end - 1 + lateness} | row
            for end in range(first, clock + 2 - lateness, period)
            for row in self.summary(end)
        ]

    def _repeats(self, row, earlier):
        def same(*names):
            return all(row.get(name) == earlier.row.get(name) for name in names)

        if not same("kind", "user_id", "item_id", "impression_id"):
            return False
        if row["kind"] != IMPRESSION:
            # With no id, labels that stand in the rows of two impressions are two labels.
            same_row = row.get("impression_id") is not None or same("impression_ts")
            return same_row and same("ts", "value", "event_id")
        if row.get("impression_id") is None:
            return same("ts", "event_id")
        return row["ts"] - earlier.ts <= self.settings.hold

    def _owner(self, label):
        row = label.row
        pair = [s for s in self.impressions if (s.user, s.item) == (label.user, label.item)]
        near = [shown for shown in pair if shown.ts <= label.ts + self.settings.lateness]
        if row.get("impression_id") is not None:
            held = [s for s in near if label.ts - s.ts <= self.settings.hold]
            owners = [s for s in held if s.row.get("impression_id") == row["impression_id"]][:1]
        elif row.get("impression_ts") is not None:
            own_row = (None, row["impression_ts"], row.get("event_id"))
            owners = [
                s
                for s in near
                if (s.row.get("impression_id"), s.ts, s.row.get("event_id")) == own_row
            ]
        elif label.user is None:
            owners = []
        else:
            owners = [s for s in pair if s.ts <= label.ts and self._has_parent(label, s)]
        return owners[-1] if owners else None

    def _missed(self, label, owner):
        """The impression that lacks nothing but the parent label, unless it has had its orphan."""
        ancestors = self.settings.layout.ancestors(label.kind)

        def parentless(shown):
            return [each for each in ancestors if each not in shown.labelled_at] == ancestors[:1]

        if not ancestors:
            return None
        named = label.row.get("impression_id") or label.row.get("impression_ts") is not None
        stale = not owner or label.ts - owner.ts > self._tasks[label.kind].window
        if not named and label.user is not None and stale:
            pair = [s for s in self.impressions if (s.user, s.item) == (label.user, label.item)]
            owner = next((s for s in pair[::-1] if s.ts <= label.ts and parentless(s)), None)
        again = any(e.missed is owner and e.kind == label.kind for e in self.events)
        is_orphan = owner and parentless(owner) and self._fits(label, owner) and not again
        return owner if is_orphan else None

    def _has_parent(self, label, shown):
        after = self._tasks[label.kind].after
        return after is None or list(self.settings.layout.tasks).index(after) in shown.labelled_at

    def _fits(self, label, shown):
        task, value = self._tasks[label.kind], label.row.get("value")
        reaches = task.min_value is None or (value is not None and value >= task.min_value)
        return reaches and label.ts - shown.ts <= task.window

    def _sets(self, label, shown):
        return (
            self._fits(label, shown)
            and self._has_parent(label, shown)
            and label.kind not in shown.labelled_at
        )

    def _fields(self, shown):
        fields = self.settings.layout.fields
        of_user, of_item = (USER_UPDATE, "user_id"), (ITEM_UPDATE, "item_id")
        sources = (
            dict.fromkeys(fields.user, (of_user,))
            | dict.fromkeys(fields.item, (of_item,))
            | dict.fromkeys(fields.context, ())
            | dict.fromkeys(fields.numeric, (of_item, of_user))
        )
        filled = {}
        for name, tables in sources.items():
            column = field_column(name)
            values = [shown.row.get(column), *(self._attribute(shown, column, *t) for t in tables)]
            filled[name] = next((value for value in values if value is not None), None)
        return filled

    def _attribute(self, shown, column, kind, id_column):
        updates = [
            row
            for row in self._rows
            if row["kind"] == kind
            and row["ts"] <= shown.ts
            and row.get(column) is not None
            and row[id_column] == shown.row.get(id_column)
        ]
        if not updates:
            return None
        tied = [row[column] for row in updates if row["ts"] == updates[-1]["ts"]]
        chosen = self._chosen.get(shown.row.get("position"), {}).get(column)
        return chosen if chosen in tied else tied[-1]

    def _known(self, shown):
        if shown.user is None:
            return []
        lateness = self.settings.lateness
        return [e for e in self.events if e.user == shown.user and e.ts + lateness < shown.ts]

    def _unexpired(self, events, now):
        """The events after the last silence that was longer than the expiry."""
        gaps = [later - earlier for earlier, later in pairwise([*(e.ts for e in events), now])]
        silences = [index + 1 for index, gap in enumerate(gaps) if gap > self.settings.expiry]
        return events[max(silences, default=0) :]

    def _decayed(self, events, now):
        return [
            [
                sum(0.5 ** ((now - e.ts) / half_life) for e in events if e.kind == kind)
                for kind in range(IMPRESSION, len(self._tasks))
            ]
            for half_life in self.settings.features.half_lives
        ]

    def _activity(self, life, now):
        if not life:
            return [nan, nan, nan]
        days = {event.ts // DAY for event in life}
        return [(now - life[-1].ts) / SECOND, (now - life[0].ts) / SECOND, len(days)]

    def _window(self, life, now):
        period = self.settings.lifecycle.period
        start = (now // period + 1) * period - self.settings.lifecycle.window
        active = {event.ts // period for event in life if event.ts >= start}
        counted = [e.kind for e in life if e.impression and min(e.ts, e.impression.ts) >= start]
        return [len(active), *(counted.count(k) for k in range(IMPRESSION, len(self._tasks)))]


def pseudo_labels(window):
    """Each task's labels over the impressions. A mean of labels is at most 1."""
    _, impressions, *labels = window
    return [min(count / impressions, 1) if impressions else nan for count in labels]


def _continuations(history, items, ts, length):
    """The history, continued into the past by the tied items in each of their orders."""
    if not items or len(history) == length:
        yield history
        return
    for item in set(items):
        rest = list(items)
        rest.remove(item)
        in_a_row = history and history[-1][0] == item
        yield from _continuations(history if in_a_row else (*history, (item, ts)), rest, ts, length)
