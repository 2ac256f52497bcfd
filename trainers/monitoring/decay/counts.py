"""The lake's table `score_counts`, from which the view `quality` is summed."""

import numpy as np
import pyarrow as pa

from features.settings import STAGES, FeatureSettings
from stream.duration import HOUR, NEVER
from stream.state import Stateful
from trainers.lake import Lake
from trainers.monitoring.decay.histograms import Cells, Counted, Histograms
from trainers.monitoring.decay.served import Served

_BINS = 256
# Writing costs as much for a few histograms as for this many.
_FEWEST = 200


class ScoreCounts(Stateful):
    """A histogram for each hour of a period, model, task and stage, written once it is final.

    Rows add up, so a label that comes later still gets a row of its own. Outages are left to the
    view, since an operator may add or remove one at any time.
    """

    saved = ("_open", "_through")

    def __init__(self, features: FeatureSettings, models: list[str], lake: Lake) -> None:
        self._models, self._lake, self._period = models, lake, int(features.lifecycle.period)
        self._tasks, self._stages = pa.array([*features.layout.tasks]), pa.array(STAGES)
        windows = np.array([task.window for task in features.layout.tasks.values()])
        self._final_at_once = windows <= features.wait
        self._final_after = np.maximum(windows, features.wait) + features.lateness
        self._open = Histograms(len(models), _BINS)
        self._through = NEVER

    def add(self, served: Served) -> None:
        start = served.ts - served.ts % self._period % HOUR
        due = self._end_of(start) - 1 + self._final_after[served.task]
        late = served.known > due
        due[late] = (served.known[late] // HOUR + 1) * HOUR - 1
        cells = Cells(due, start, served.task, served.stage)
        self._open.add(cells, served.p, served.is_sample, served.is_set)

    def write_due(self, through: int) -> None:
        self._through = through
        if counted := self._open.pop(through, _FEWEST):
            self._write(counted)

    def write_unfinished(self) -> None:
        """For a checkpoint's tail: all that is final and not yet written, to the last sample."""
        self._write(self._open.peek(self._through, self._final_at_once))

    def _end_of(self, start: np.ndarray) -> np.ndarray:
        return start + np.minimum(HOUR, self._period - start % self._period)

    def _write(self, counted: Counted) -> None:
        cells, counts, sums = counted
        described = {
            "period": cells.start - cells.start % self._period,
            "start_ts": cells.start,
            "end_ts": self._end_of(cells.start),
            "task": self._tasks.take(cells.task),
            "stage": self._stages.take(cells.part),
        }
        for index, model in enumerate(self._models):
            trials, labels = counts[:, index, 0], counts[:, index, 1]
            rows, bins = np.nonzero(trials | labels)
            ends = pa.array(np.searchsorted(rows, np.arange(len(counts) + 1)), pa.int32())
            lists = {
                "bins": bins,
                "impressions": trials[rows, bins],
                "positives": labels[rows, bins],
            }
            columns = described | {"predicted": sums[:, index, 0], "loss": sums[:, index, 1]}
            columns |= {name: pa.ListArray.from_arrays(ends, each) for name, each in lists.items()}
            self._lake.write("score_counts", pa.record_batch(columns), model=model)
