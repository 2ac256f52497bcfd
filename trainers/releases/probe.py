"""The probe set: samples from while releases were passing, and how a model does on them."""

from collections.abc import Iterator, Mapping

import numpy as np

from features.inputs import FIRST_RATE
from stream.state import Stateful
from trainers.learner import Step
from trainers.releases.rows import Columns, LastRows
from trainers.releases.settings import ReleaseSettings
from trainers.scorer import Scorer

NOT_FINITE = "not finite"

_PER_STEP, _RECENT, _PROBE, _MEMORY = 32, 1024, 1024, 8192  # rows
_FEWEST_ROWS = 256  # fewer are the visits of a handful of users
# Labels come in runs, which widens the spread of a count but hardly that of a paired loss.
_SIGMAS, _LOSS_SIGMAS = 6, 4
_FEWEST_LABELS = 30  # of each kind, for a correlation to be near normal
_EDGE = 1e-6
_INPUT = "input."


class Probe(Stateful):
    """Each row has its inputs, its labels within the wait, and two predictions by each model:
    `then`, by the release that was good before the row was learned, and `served`, by the last one.

    Against `served` alone, a model could get worse without end in small steps.
    """

    saved = ("_new", "_recent", "_rows", "_moments", "_base_rate", "_skip")

    def __init__(self, tasks: list[str], settings: ReleaseSettings) -> None:
        self._tasks, self._settings = tasks, settings
        self._new, self._recent, self._rows = LastRows(_RECENT), LastRows(_RECENT), LastRows(_PROBE)
        self._moments = np.zeros((5, len(tasks)))
        self._base_rate = np.zeros(len(tasks), np.float32)
        self._skip = 0
        self._judged: Columns = {}
        self._candidate = np.zeros(0)

    def watch(self, step: Step) -> None:
        stride = max(step.full_size // _PER_STEP, 1)
        chosen = np.arange(self._skip, step.samples, stride)
        self._skip = (self._skip - step.samples) % stride
        # The first wait's inputs have no statistics, and are like none that will be served.
        chosen = chosen[(step.inputs["base_rate"][chosen] != np.float32(FIRST_RATE)).any(axis=1)]
        if len(chosen):
            self._base_rate = step.inputs["base_rate"][step.samples - 1].copy()
            rows = {_INPUT + name: values[chosen] for name, values in step.inputs.items()}
            share = step.counted[chosen] * step.in_time
            self._new.add(rows | {"labels": step.labels[chosen] & (share > 0), "share": share})

    def judge_labels(self, served: Mapping[str, Scorer]) -> str | None:
        """Whether the new labels have stopped following what the served model expects, as labels
        do that are swapped or shuffled, even at the usual rate.
        """
        self._judged = new = self._new.pop()
        if new:
            new["then"] = _score(served, new, {})
            self._recent.add({name: new[name] for name in ("labels", "share", "then")})
        if not (recent := self._recent.all()):
            return None
        now, rows = _correlation(_moments(recent, recent))
        before, all_rows = _correlation(self._moments)
        with np.errstate(divide="ignore"):
            clear = before - now > _SIGMAS * np.sqrt(1 / rows + 1 / all_rows)
        for task in np.flatnonzero(clear & (now < before / 4)):
            return (
                f"labels: the correlation of {self._tasks[task]} with the served predictions is "
                f"{now[task]:.2f}, and {before[task]:.2f} in the probe set"
            )
        return None

    def judge_models(self, models: Mapping[str, Scorer], strict: bool) -> dict[str, str]:
        """What is wrong with each model that should be held. `strict` is for after a hold."""
        if not (rows := self._rows.all()):
            return {}
        # The base rate is an input, but it is part of a release, so a candidate brings its own.
        self._candidate = _score(models, rows, {"base_rate": self._base_rate})
        rows = rows | {"candidate": self._candidate}
        problems = (next(self._problems(rows, m, strict), None) for m in range(len(models)))
        return {name: found for name, found in zip(models, problems, strict=True) if found}

    def settle(self, released: list[bool]) -> None:
        """Be done with the new rows, which join the probe set if any model was `released`."""
        new, self._judged = self._judged, {}
        if not any(released):
            return
        if rows := self._rows.all():
            rows["served"] = np.where(np.array(released)[:, None], self._candidate, rows["served"])
        if new:
            # Half of them, so that the set spans more than one candidate's steps.
            self._rows.add({n: each[::2] for n, each in (new | {"served": new["then"]}).items()})
            self._moments *= np.exp(-len(new["then"]) / _MEMORY)
            self._moments += _moments(new, self._recent.all())

    def forget(self) -> None:
        for rows in (self._new, self._recent, self._rows):
            rows.pop()
        self._moments[:], self._judged = 0, {}

    def _problems(self, rows: Columns, model: int, strict: bool) -> Iterator[str]:
        settings = self._settings
        if not np.isfinite(rows["candidate"][:, model]).all():
            yield f"{NOT_FINITE}: its predictions"
        for task, name in enumerate(self._tasks):
            counted = rows["share"][:, task] > 0
            labels, share = rows["labels"][counted, task], rows["share"][counted, task]
            candidate, served, then = (
                (rows[by][counted, model, task] * share.astype(np.float64)).clip(_EDGE, 1 - _EDGE)
                for by in ("candidate", "served", "then")
            )
            if len(labels) < _FEWEST_ROWS:
                continue
            if times := _miscalibrated(
                labels, candidate, served, settings.calibration_factor, strict
            ):
                yield f"calibration: {name} is predicted at {times:.2f} times the probe set's rate"
            for before in (served, then):
                if times := _worse(labels, candidate, before, settings.loss_factor):
                    yield f"log loss: {name} is {times:.2f} times as served, on the probe set"


def _miscalibrated(
    labels: np.ndarray, p: np.ndarray, before: np.ndarray, factor: float, strict: bool
) -> float | None:
    """Predictions over labels, if that is clearly off by over `factor`, and more than before."""
    seen, expected = max(labels.sum(), 0.5), p.sum()
    off, off_before = (abs(np.log(each.sum() / seen)) for each in (p, before))
    # The square root of a count has a standard deviation of a half.
    is_clear = abs(np.sqrt(expected) - np.sqrt(seen)) > _SIGMAS / 2
    if strict:
        # A rare task has too few labels here to show a model that a burst has left twice too high.
        is_clear |= abs(np.log(expected / before.sum())) > np.log(factor)
    return expected / seen if is_clear and off > max(np.log(factor), off_before) else None


def _worse(labels: np.ndarray, p: np.ndarray, before: np.ndarray, factor: float) -> float | None:
    """The log loss over the one before, if it is clearly more, and by over `factor`."""
    loss, loss_before = (-np.log(np.where(labels, each, 1 - each)).sum() for each in (p, before))
    # By the chances of labels and not by the labels, of which a rare task may have none.
    middle = (p + before) / 2
    variance = middle * (1 - middle) * np.log(p * (1 - before) / (before * (1 - p))) ** 2
    is_clear = loss - loss_before > _LOSS_SIGMAS * np.sqrt(variance.sum())
    return loss / loss_before if is_clear and loss > factor * loss_before else None


def _score(models: Mapping[str, Scorer], rows: Columns, replaced: Columns) -> np.ndarray:
    """`[B, models, T]`"""
    inputs = {n.removeprefix(_INPUT): values for n, values in rows.items() if n.startswith(_INPUT)}
    inputs |= {name: np.tile(value, (len(rows["share"]), 1)) for name, value in replaced.items()}
    return np.stack([model.score(inputs) for model in models.values()], axis=1)


def _moments(rows: Columns, recent: Columns) -> np.ndarray:
    """`[5, T]`: the sums of 1, y, p, p² and yp, for the first model."""
    # Unclipped, a few sure things would make a correlation that no later labels could match.
    usual = np.quantile(recent["then"][:, 0].astype(np.float64), [0.1, 0.9], axis=0)
    labels, p = rows["labels"], rows["then"][:, 0].clip(*usual) * rows["share"]
    return np.array([each.sum(0) for each in (rows["share"] > 0, labels, p, p * p, labels * p)])


def _correlation(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each task's, and its rows, of which there are taken to be none if its labels are too few."""
    rows, labels = moments[:2]
    y, p, pp, yp = moments[1:] / np.maximum(rows, 1)
    spread = np.sqrt(np.maximum(y * (1 - y) * (pp - p * p), 1e-18))
    return (yp - y * p) / spread, rows * (np.minimum(labels, rows - labels) >= _FEWEST_LABELS)
