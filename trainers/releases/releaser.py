"""When the trainer offers a candidate, and which of those that pass are written."""

import numpy as np

from features.feed import Feed
from features.settings import FeatureSettings
from stream.columns import column
from stream.duration import DAY, HOUR, NEVER
from stream.state import State, Stateful
from trainers.learner import Step
from trainers.releases.gate import Gate
from trainers.releases.release import Release, take_from
from trainers.releases.settings import ReleaseSettings
from trainers.releases.store import Entry
from trainers.releases.writer import Writer
from trainers.trainer import Trainer

# A candidate is due after this many steps' samples, so that judging is a fixed small share of the
# work, but sooner in a young run.
_STEPS, _FEWEST_SAMPLES = 32, 64


class Releaser(Stateful):
    """Keeps `good`, a copy of the last candidate that passed, up to date by deltas.

    So a replay can pass candidates without writing them and still has the last good one when the
    next is held back, and a full release is written while the trainer moves on.
    """

    saved = (
        *("good", "gate", "obeyed", "_good_at", "_good_reason"),
        *("_known", "_wanted", "_samples", "_step_size", "_offered", "_exposed", "_learned"),
    )

    def __init__(
        self,
        settings: ReleaseSettings,
        features: FeatureSettings,
        trainer: Trainer,
        good: Release,
        writer: Writer,
    ) -> None:
        self.good, self.writer, self._trainer = good, writer, trainer
        self.gate = Gate(settings, features, trainer.alerts)
        self.prompt = False  # whether a server is waiting for every release, as in a live run
        self.obeyed = 0  # when the last rollback was asked for
        self._good_at, self._good_reason = [NEVER, -1], ""  # its clock and samples
        self._known = np.zeros(0, np.int64)  # when each sample since the last candidate is known
        self._wanted, self._samples, self._step_size = _FEWEST_SAMPLES, 0, 0
        self._offered = self._exposed = NEVER  # the last candidate, and exposure or summary
        self._learned = False  # since the last candidate
        self._tracking = self._written = False  # of `good`
        trainer.watchers.append(self._watch)

    def expect(self, feed: Feed) -> None:
        """See a feed that the trainer is given."""
        if len(feed.samples):
            self._known = np.concatenate([self._known, column(feed.samples, "known")])
        for rows, time in ((feed.exposures, "at"), (feed.summaries, "known")):
            if len(rows):
                self._exposed = max(self._exposed, int(column(rows, time).max()))

    def next_due(self) -> int | None:
        """The next candidate's time, once the trainer can get there. It follows from the samples
        alone, so not from how batches were cut.
        """
        if len(self._known) < self._wanted or (self.prompt and self.writer.is_busy()):
            return None
        due = int(np.partition(self._known, self._wanted - 1)[self._wanted - 1])
        return due if due <= self._trainer.clock else None

    def offer_news(self) -> None:
        """Offer the trainer as it is, unless nothing has changed or that would mean waiting."""
        if self.writer.is_busy():
            return
        if self._learned or self._offered < min(self._exposed, self._trainer.clock):
            self.offer(self._trainer.clock)
        else:
            self._write_if_ahead()

    def offer(self, clock: int, last: bool = False) -> None:
        """Judge the trainer, which has advanced to `clock`. The `last` is on the disk on return."""
        self.writer.wait()
        self._known = self._known[self._known > clock]
        self._wanted = max(min(self._samples // 4, _STEPS * self._step_size), _FEWEST_SAMPLES)
        self._offered, self._learned = clock, False
        was_held = self.gate.is_closed
        weights, reason = self.gate.judge(self._trainer.learners, self.good.models, clock)
        if weights:
            self._take(weights, clock, reason, last or was_held, last)
        else:
            self._write_if_ahead()
            newest = self.writer.newest_held
            is_news = newest is None or self._samples > newest.samples
            if is_news and (last or not was_held or newest is None or clock >= newest.clock + HOUR):
                self.writer.hold(Entry(clock, self._samples, reason, held=True))
            if self.writer.newest and self._samples >= self.writer.newest.samples:
                items, since = self._trainer.items, self._good_at[0]
                self.writer.note_hold(items.excess_over(self.good.items, since, clock))
        if last:
            self.writer.wait()

    def roll_back(self, release: Release, name: str) -> None:
        """Put the trainer's weights and item counts back on those of `release`, which is spent."""
        self.writer.wait()
        trainer, weights = self._trainer, release.state_dict()["models"]
        for model, learner in trainer.learners.items():
            learner.load_weights(weights[model])
        trainer.items.take_counts(release.items)
        self._tracking = False
        reason = f"the trainer was put back on {name}"
        self.alert("rolled_back", reason)
        self.gate.start_over(max(trainer.clock, 0), reason)
        self._take(weights, trainer.clock, reason, must_write=True)

    def alert(self, kind: str, detail: str) -> None:
        self._trainer.alerts.note(max(self._trainer.clock, 0), kind, detail)

    def _watch(self, step: Step) -> None:
        self._samples += step.samples
        self._step_size, self._learned = step.full_size, True
        self.gate.watch(step)

    def _take(
        self,
        weights: dict[str, State],
        clock: int,
        reason: str,
        must_write: bool,
        last: bool = False,
    ) -> None:
        state = take_from(self._trainer, weights, full=not self._tracking)
        (self.good.apply_changes if self._tracking else self.good.load_state_dict)(state)
        delta = state if self._tracking and self._written else None
        self._good_at, self._good_reason = [clock, self._samples], reason
        self._tracking, self._written = True, False
        newest = self.writer.newest
        # After a crash the trainer goes over old ground, and servers should not go back with it.
        # A log of hours, too, needs a release worth going back to.
        is_due = newest is None or (
            self._samples >= newest.samples
            and (self.prompt or clock >= newest.clock + DAY or self._samples >= 2 * newest.samples)
        )
        if must_write or is_due:
            self._write(delta if self.prompt else None, last)

    def _write_if_ahead(self) -> None:
        newest = self.writer.newest
        if self._good_at[1] > (newest.samples if newest else -1):
            self._write(None)

    def _write(self, delta: State | None, last: bool = False) -> None:
        clock, samples = self._good_at
        self.writer.release(Entry(clock, samples, self._good_reason, last=last), self.good, delta)
        self._written = True
