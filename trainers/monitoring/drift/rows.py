"""The rows of `behaviour` and `segment_stages`."""

import numpy as np
import pyarrow as pa

from features.settings import STAGES
from trainers.monitoring.drift.groups import EVERYONE, FIRST_STRATUM, FIRST_VALUE, Groups
from trainers.monitoring.drift.reading import Reading


def behaviour_rows(day: Reading, groups: Groups, of_all: bool) -> pa.RecordBatch:
    """Of all the groups, or only of everyone."""
    each, strata = day.comparison, slice(FIRST_STRATUM, FIRST_VALUE)
    row, task = np.nonzero(each.trials[: None if of_all else 1])
    unknown = ~each.referenced[EVERYONE, task]
    unstaged = unknown | (row != EVERYONE) | ~each.referenced[strata][:, task].any(axis=0)
    nobody = pa.nulls(len(row), pa.string())
    columns = {
        "ts": np.full(len(row), day.end),
        "task": [day.measures[k] for k in task],
        **(groups.names(row) if of_all else {"field": nobody, "value": nobody}),
        "trials": each.trials[row, task].astype(np.int64),
        "labels": each.labels[row, task].astype(np.int64),
        "expected": pa.array(each.expected[row, task], mask=unknown),
        "by_stages": pa.array(each.expected[strata].sum(axis=0)[task], mask=unstaged),
        "z": pa.array(each.z[row, task], mask=unknown),
    }
    return pa.record_batch(columns)


def stage_rows(period: int, users: np.ndarray, groups: Groups) -> pa.RecordBatch:
    row, stage = np.nonzero(users * groups.of_users[:, None])
    columns = {"period": np.full(len(row), period), **groups.names(row)}
    columns |= {"stage": pa.array(STAGES).take(stage), "users": users[row, stage]}
    return pa.record_batch(columns)
