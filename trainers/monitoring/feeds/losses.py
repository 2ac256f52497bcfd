"""Telling when a feed loses a part of one task's labels, and when it is whole again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from features.settings import FeatureSettings
from stream.duration import DAY, HOUR, NEVER
from stream.state import State, Stateful
from trainers.monitoring.alerts import Alerts, when
from trainers.monitoring.feeds.orphans import Orphans, Span
from trainers.monitoring.feeds.settings import FeedSettings
from trainers.monitoring.feeds.ticks import TICK, how_long
from trainers.outages.pauses import Pauses
from trainers.outages.ranges import OPEN

KIND = "label_loss"

# Log-likelihood ratios: for a doubt, an alert, its end, and for naming a field's value.
_DOUBT, _LOSS, _OVER, _PLACED = 5.0, 12.0, 10.0, 9.0
_DOUBT_LASTS, _DOUBT_KEPT = 6 * HOUR, 7 * DAY
# With under this share of its labels, a task is left to the outage detector until this many more
# are missing than that can have overlooked.
_TRICKLE, _OVERLOOKED = 0.25, 200


class Losses(Stateful):
    """Of one task that has children. A loss has the `start` and `end` of its impressions, and is
    known to be there from `opened` until `closed`.
    """

    saved = ("_orphans", "_floor")

    def __init__(
        self,
        task: int,
        settings: FeedSettings,
        features: FeatureSettings,
        pauses: Pauses,
        alerts: Alerts,
    ) -> None:
        self._task, self._settings, self._features = task, settings, features
        self._pauses, self._alerts, layout = pauses, alerts, features.layout
        names, is_child = np.array([*layout.tasks]), np.array(layout.parents) == task
        self.name, self._children = str(names[task]), " or ".join(names[is_child])
        self.touches = np.array([task in (k, *layout.ancestors(k)) for k in range(len(names))])
        self._orphans = Orphans(task, is_child, len(layout.fields.categorical))
        self._floor = NEVER  # earlier impressions have had their alert
        self.found: list[dict[str, Any]] = []
        self._doubts: list[list[int]] = []  # each from and until

    def whole_since(self, now: int) -> int:
        known = (each for each in reversed(self.found) if each["opened"] <= now)
        loss = next(known, None)
        return NEVER if loss is None else now if now < loss["closed"] else loss["end"]

    def is_doubted(self, now: int) -> bool:
        return any(start <= now < end for start, end in self._doubts)

    def take(
        self, tick: int, impressions: int, rows: np.ndarray, text: Callable[[int, int], str | None]
    ) -> None:
        """`rows` are the tick's responses, and `text` spells a field's key."""
        now = (tick + 1) * TICK + self._features.lateness
        paused_until = int(self._pauses.whole_since(now)[self._task])
        floor, is_open = max(self._floor, paused_until), self._is_open()
        usual = not (is_open or self.is_doubted(now) or paused_until == now)
        came = self._orphans.add(tick, impressions, rows, floor, usual)
        if paused_until == now:
            self._doubt(now, False)
            self.close(now, now, "it is now an outage, or within an excluded range")
        elif came and is_open:
            self._judge_end(now, tick, text)
        elif came:
            self._judge_start(now, -(-floor // TICK), text)

    def close(self, now: int, end: int, reason: str) -> None:
        if self._is_open():
            loss, self._floor = self.found[-1], now
            loss["end"], loss["closed"] = end, now
            told = f"The loss of about {loss['share']:.0%} of the {self.name} events"
            told += f" from {when(loss['start'])} ended at {when(end)}: {reason}."
            self._alerts.resolve(now, KIND, told, self.name)

    def state_dict(self) -> State:
        return super().state_dict() | {"found": self.found, "doubts": self._doubts}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.found, self._doubts = state["found"], state["doubts"]

    def _is_open(self) -> bool:
        return bool(self.found) and self.found[-1]["closed"] == OPEN

    def _judge_start(self, now: int, first: int, text: Callable[[int, int], str | None]) -> None:
        going_on, likeliest = self._orphans.suspects(first)
        # A span that is cut off at its last orphan would overstate the share.
        if going_on.first <= likeliest.first and going_on.evidence > likeliest.evidence / 2:
            likeliest = likeliest._replace(end=going_on.end)
        is_loss = self._shows(likeliest, _LOSS)
        if is_loss and not self._may_be_outage(likeliest.first, going_on.end):
            self._doubt(now, False)
            self._open(now, likeliest, text)
        else:
            self._doubt(now, is_loss or self._shows(going_on, _DOUBT))

    def _shows(self, span: Span, evidence: float) -> bool:
        return (
            span.evidence >= evidence
            and self._orphans.share(span.first, span.end) >= self._settings.least_loss
            and self._orphans.confirmed(span) >= evidence
        )

    def _may_be_outage(self, first: int, end: int) -> bool:
        if not self._pauses.detects:
            return False
        labels, usual = self._orphans.labels((first + end + 1) // 2, end)
        if labels >= max(_TRICKLE * usual, 3):
            return False
        labels, usual = self._orphans.labels(first, end - self._features.wait // TICK - 2)
        return usual - labels < _OVERLOOKED

    def _doubt(self, now: int, doubted: bool) -> None:
        if self._doubts and self._doubts[-1][1] > now:
            self._doubts[-1][1] = now + _DOUBT_LASTS * doubted
        elif doubted:
            self._doubts = [each for each in self._doubts if each[1] > now - _DOUBT_KEPT]
            self._doubts.append([now, now + _DOUBT_LASTS])

    def _open(self, now: int, span: Span, text: Callable[[int, int], str | None]) -> None:
        start, share = span.first * TICK, self._orphans.share(span.first, span.end)
        children, orphans, usual = self._orphans.children(span.first, span.end)
        place = self._place(span.first, span.end, text)
        times = {"start": start, "end": OPEN, "opened": now, "closed": OPEN}
        self.found.append(times | {"share": share, "placed": bool(place)})
        told = (
            f"About {share:.0%} of the {self.name} events are being lost, since {when(start)}: "
            f"{orphans:,.0f} of {children:,.0f} {self._children} events had their impression but "
            f"no {self.name}, where {usual:,.1f} would be usual. "
            "Users who do less leave no such orphans, so look at the feed."
        )
        self._alerts.open(now, KIND, f"{told} {place}".strip(), self.name, since=start)

    def _place(self, first: int, end: int, text: Callable[[int, int], str | None]) -> str:
        field, key, held, evidence = self._orphans.place(first, end)
        if evidence < _PLACED or (value := text(field, key)) is None:
            return ""
        name = self._features.layout.fields.categorical[field]
        return f"{name}={value} holds {held:.0%} of the loss."

    def _judge_end(self, now: int, tick: int, text: Callable[[int, int], str | None]) -> None:
        loss = self.found[-1]
        first = loss["start"] // TICK
        whole = self._orphans.recovery(first, self._settings.least_loss)
        end = max(whole.first, first + 1) if whole.evidence >= _OVER else tick + 1
        # A loss that began before the ticks that are held may have none left among them.
        loss["share"] = self._orphans.share(first, end) or loss["share"]
        if whole.evidence >= _OVER:
            self.close(now, end * TICK, "orphans are as few as before")
        elif now - loss["opened"] >= self._settings.accept_after:
            self._orphans.forget()
            self.close(now, now, f"after {how_long(now - loss['opened'])} it is taken as usual")
        elif not loss["placed"] and now - loss["opened"] < DAY:
            self._locate(now, loss, self._place(first, end, text))

    def _locate(self, now: int, loss: dict[str, Any], place: str) -> None:
        if place:
            loss["placed"] = True
            told = f"About {loss['share']:.0%} of the {self.name} events are still being lost."
            self._alerts.note(now, f"{KIND}_located", f"{told} {place}", self.name)
