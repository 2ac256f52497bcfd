import duckdb
import pyarrow as pa
import pytest

from nearline.horizon import read_horizon
from stream.duration import HOUR, NEVER
from trainers.checkpoints import Manifest

STEADY = dict.fromkeys(range(1, 49), 10)  # impressions in each hour


def horizon(shown, clock, labels=()):
    """In hours. The log's last record is at the start of its hour."""
    rows = [(hour, "impression", n) for hour, n in shown.items()]
    rows += [(hour, "click", 1) for hour in labels]
    hours, types, events = zip(*rows, strict=True)
    times = pa.array([hour * HOUR for hour in hours], pa.timestamp("us"))
    connection = duckdb.connect()
    connection.register("traffic", pa.table({"hour": times, "type": types, "events": events}))
    manifest = Manifest({}, clock=max(clock * HOUR - 1, NEVER), labelled_through=max(hours) * HOUR)
    found = read_horizon(lambda sql: connection.sql(sql).to_arrow_table().to_pylist(), manifest, 0)
    return tuple(each and each // HOUR for each in found)


@pytest.mark.parametrize(
    ("shown", "clock", "labels", "expected"),
    [
        pytest.param(STEADY, 48, (), (48, 48), id="an ordinary log"),
        pytest.param(STEADY | {900: 1, 5000: 1}, 48, (), (49, 49), id="strays"),
        pytest.param(STEADY | {900: 99}, 48, (), (49, 49), id="many that the clock passed over"),
        pytest.param(STEADY | {900: 1}, 900, (), (900, 49), id="one that moved the clock"),
        pytest.param(STEADY, 48, [900], (49, 49), id="a stray label"),
        pytest.param(STEADY, 900, [900], (900, 49), id="labels that run on"),
        pytest.param(STEADY | {900: 99}, 900, (), (900, 900), id="traffic after a pause"),
        pytest.param(STEADY, 20, (), (48, 48), id="a log that runs past the wall clock"),
        pytest.param(STEADY, NEVER, (), (48, 48), id="a log that is all ahead of it"),
        pytest.param({}, 5, [5], (5, None), id="no impression"),
    ],
)
def test_the_clock_and_the_end_of_the_impressions(shown, clock, labels, expected):
    assert horizon(shown, clock, labels) == expected
