"""The alerts `calibration_drift` and `auc_decay`: one of each at most for a model."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from features.settings import FeatureSettings
from stream.duration import DAY, NEVER
from stream.hashing import NO_KEY, pair_keys
from stream.state import Stateful
from trainers.monitoring.alerts import Alerts, when
from trainers.monitoring.decay.histograms import Cells, Counted, Histograms
from trainers.monitoring.decay.measures import Auc, Calibration, Measure
from trainers.monitoring.decay.served import Served
from trainers.monitoring.decay.settings import DecaySettings
from trainers.monitoring.decay.track import BLOCK, FEWEST_DAYS, GROUPS, WEEK, Reading, Track
from trainers.monitoring.feeds.watch import FeedWatch

_BINS = 128
# A model takes this long to learn its first rates, and to unlearn labels that went missing.
_SETTLING = DAY


class Judge(Stateful):
    """Judges a block of impressions once its labels are final. A task with a parent is judged
    among the impressions that have the parent's label, so one cause is laid on one task.
    """

    saved = ("_blocks", "_tracks", "_start", "_states")

    def __init__(
        self,
        settings: DecaySettings,
        features: FeatureSettings,
        models: list[str],
        feeds: FeedWatch,
        alerts: Alerts,
    ) -> None:
        self._detect, self._models = settings.detect, models
        self._feeds, self._alerts, tasks = feeds, alerts, features.layout.tasks
        self._tasks, self._parents = [*tasks], np.array(features.layout.parents)
        self._names = [f"{n} given {task.after}" if task.after else n for n, task in tasks.items()]
        windows = np.array([task.window for task in tasks.values()])
        self._final_after = np.maximum(windows, features.wait) + features.lateness
        # A young run has seen only the short delays of a slow task, and so under-predicts it.
        self._learning = np.maximum(self._final_after - features.lateness, _SETTLING)
        # A model that gets its labels late swings against a weekly cycle, which must be seen first.
        slow = self._final_after > BLOCK
        first_past = self._learning + (np.where(slow, WEEK, FEWEST_DAYS) + 1) * DAY
        self._warm_up = np.maximum(first_past, 2 * self._learning).clip(features.lifecycle.window)
        self._measures: list[Measure] = [Calibration(settings), Auc(settings)]
        self._blocks = Histograms(len(models), _BINS)
        self._tracks = [
            [[Track(each, settings.accept_after, late) for late in slow] for each in self._measures]
            for _ in models
        ]
        self._start = NEVER
        self._states = ["warming up"] * len(tasks)

    def add(self, served: Served) -> None:
        if self._start == NEVER:
            self._start = int(served.at.min())
        parent, start = self._parents[served.task], served.at - served.at % BLOCK
        is_root, due = parent < 0, start + BLOCK - 1 + self._final_after[served.task]
        is_trial = np.where(is_root, served.is_sample, served.labels >> parent.clip(0) & 1 == 1)
        rows = np.flatnonzero((is_trial | served.is_set) & (served.known <= due))
        p = served.p[rows] / np.where(is_root[rows, None], 1, served.p_parent[rows].clip(1e-30))
        # Anonymous impressions hang together only as a slate does.
        users = served.user[rows]
        anonymous = users == NO_KEY
        users[anonymous] = pair_keys(served.at[rows[anonymous]], 1)
        cells = Cells(due[rows], start[rows], served.task[rows], users % GROUPS)
        self._blocks.add(cells, p, is_trial[rows], served.is_set[rows])

    def judge(self, through: int) -> None:
        if not self._detect:
            self._forget(through, "detection was switched off")
        if not (counted := self._blocks.pop(through)) or not self._detect:
            return
        for now, blocks in groupby(_by_block(counted), lambda block: block[0]):
            trusted_from = self._feeds.whole_since(now) + _SETTLING
            doubted, ready = self._feeds.doubted(now), []
            for _, start, task, counts, predicted in blocks:
                learned = self._start + self._learning[task]
                for _, index, measure, tracks in self._each():
                    sums = measure.sums(counts[:, index], predicted[:, index])
                    tracks[task].add(start, sums, int(max(trusted_from[task], learned)))
                if start + BLOCK <= self._start + self._warm_up[task]:
                    self._states[task] = "warming up"
                elif doubted[task] or start < trusted_from[task]:
                    self._states[task] = "labels in doubt"
                else:
                    ready.append(task)
            for model, _, measure, tracks in self._each():
                self._tell(now, model, measure, tracks, ready)
            for task in ready:
                has_past = self._tracks[0][0][task].has_past
                self._states[task] = "watching" if has_past else "too few labels"

    def reset(self, now: int) -> None:
        self._forget(now, "the reference was reset")

    def status(self) -> dict[str, str]:
        states = self._states if self._detect else ["off"] * len(self._tasks)
        return dict(zip(self._tasks, states, strict=True))

    def _forget(self, now: int, reason: str) -> None:
        self._start = NEVER if self._start == NEVER else now
        self._states = ["warming up"] * len(self._tasks)
        for model, _, measure, tracks in self._each():
            for track in tracks:
                track.forget()
            self._alerts.resolve(now, measure.kind, f"No longer judged: {reason}.", model)

    def _each(self) -> Iterator[tuple[str, int, Measure, list[Track]]]:
        for index, (model, of_model) in enumerate(zip(self._models, self._tracks, strict=True)):
            for measure, tracks in zip(self._measures, of_model, strict=True):
                yield model, index, measure, tracks

    def _tell(
        self, now: int, model: str, measure: Measure, tracks: list[Track], ready: list[int]
    ) -> None:
        found, ended = [], []
        for task in ready:
            track = tracks[task]
            if track.since is None:
                if reading := track.open():
                    found.append(self._describe(task, measure, reading))
            elif closed := track.close():
                lasted, reading = closed
                told = f"{self._names[task]} has had too few labels to judge"
                told = self._describe(task, measure, reading) if reading else told
                ended.append(
                    f"{told}, which has lasted and is now taken as usual" if lasted else told
                )
        who = f"the {'served model' if model == self._models[0] else 'challenger'} {model}"
        since = min((track.since for track in tracks if track.since is not None), default=None)
        if since is not None and found:
            told = f"Since about {when(since)}, {who} {measure.trouble}: {'; '.join(found)}."
            self._alerts.open(now, measure.kind, told, model, since)
        elif since is None and ended:
            told = f"It is over for {who}: {'; '.join(ended)}."
            self._alerts.resolve(now, measure.kind, told, model)

    def _describe(self, task: int, measure: Measure, reading: Reading) -> str:
        span = "day" if reading.days == 1 else f"{reading.days} days"
        told = measure.describe(reading.value, reading.usual)
        return f"over the last {span} with final labels, {self._names[task]} {told}"


def _by_block(counted: Counted) -> Iterator[tuple[int, int, int, np.ndarray, np.ndarray]]:
    """When it was due, its start and task, and by group its counts and its predictions' sum."""
    cells = counted.cells
    ids = np.column_stack(cells[:3])
    for rows in np.split(np.arange(len(ids)), np.flatnonzero(np.diff(ids, axis=0).any(1)) + 1):
        counts = np.zeros((GROUPS, *counted.counts.shape[1:]), np.int64)
        predicted = np.zeros(counts.shape[:2])
        counts[cells.part[rows]] = counted.counts[rows]
        predicted[cells.part[rows]] = counted.sums[rows, :, 0]
        due, start, task = ids[rows[0]].tolist()
        yield due, start, task, counts, predicted
