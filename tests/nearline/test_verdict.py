import pyarrow as pa
import pytest

import nearline
from tests.nearline.forged import forging

JUDGED = {"ts": 0, "task": "click", "field": None, "value": None, "trials": 9, "labels": 1}
JUDGED |= {"expected": 1.0, "by_stages": None, "z": 0.0}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"expected": None}, ["There are too few click labels to judge behaviour."]),
        ({"decay": "too few labels"}, ["The models are not judged on click: too few labels."]),
        ({"doubted": ["cart"]}, ["Labels may be getting lost, so these are not judged: cart."]),
        ({"off": ["drift", "feeds"]}, ["Alerts are turned off for: drift, feeds."]),
    ],
    ids=str,
)
def test_a_steady_run_says_what_it_has_not_checked(shop_run, tmp_path, change, expected):
    with forging(shop_run, tmp_path / "run") as (lake, manifest):
        row = {name: change.get(name, value) for name, value in JUDGED.items()}
        lake.write("behaviour", pa.RecordBatch.from_pylist([row]))
        manifest.trainer["decay"]["click"] = change.get("decay", "watching")
        manifest.trainer["feeds"]["doubted"] = change.get("doubted", [])
        for name in change.get("off", ()):
            manifest.config["alerts"][name]["detect"] = False
    drift = nearline.measure_drift(tmp_path / "run")
    assert (drift.verdict, drift.unchecked) == ("steady", expected)
