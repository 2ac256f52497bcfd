import json
import tomllib
from dataclasses import replace

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from nearline.simulator import Shop, folder, simulate
from nearline.simulator.formats import FORMATS
from stream.errors import ConfigError, NearlineError

SMALL = Shop(users=100, items=60, days=3)


def contents(out):
    return {str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*") if p.is_file()}


@pytest.mark.parametrize("format", FORMATS)
def test_a_seed_decides_every_byte_and_replaces_an_earlier_simulation(tmp_path, format):
    first = simulate(tmp_path / "a", SMALL, format)
    other = simulate(tmp_path / "b", replace(SMALL, seed=1), format)
    assert first.log.read_bytes() != other.log.read_bytes()
    simulate(tmp_path / "b", SMALL, format)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_longer_simulation_begins_with_the_shorter_one(tmp_path):
    short = pq.read_table(simulate(tmp_path, SMALL).log)
    long = pq.read_table(simulate(tmp_path, replace(SMALL, days=5)).log)
    assert len(long) > len(short)
    assert long[: len(short)].equals(short)


def test_every_format_holds_the_same_records(tmp_path):
    parquet, jsonl, csv = (simulate(tmp_path, SMALL, format) for format in FORMATS)
    rows = [row | {"simulated": "nearline"} for row in pq.read_table(parquet.log).to_pylist()]
    assert len(rows) == parquet.events == jsonl.events == csv.events
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    assert pyarrow.csv.read_csv(csv.log, convert_options=options).to_pylist() == rows
    assert [json.loads(line) for line in jsonl.log.read_text().splitlines()] == [
        {name: value for name, value in row.items() if value is not None} for row in rows
    ]


def test_every_file_says_that_it_is_simulated(tmp_path):
    files = simulate(tmp_path, SMALL)
    for path in (files.log, files.truth, files.stages):
        assert pq.read_metadata(path).metadata[b"simulated"] == b"nearline"
    for path in (files.config, tmp_path / "README.txt"):
        assert "simulated" in path.read_text().splitlines()[0].lower()
    assert len(contents(tmp_path)) == 5


def test_the_config_names_the_tasks_that_the_truth_is_for(tmp_path):
    assert tomllib.loads(simulate(tmp_path, SMALL).config.read_text()) == {
        "tasks": {
            "click": {"window": "10m"},
            "stay": {"window": "10m", "after": "click", "min_value": 20},
            "cart": {"window": "10m", "after": "click"},
            "purchase": {"window": "3d", "after": "click"},
        },
        "features": {
            "user": ["segment"],
            "item": ["category"],
            "context": ["page"],
            "numeric": ["price"],
        },
    }


@pytest.mark.parametrize(
    ("name", "format"),
    [(f"events.{format}", format) for format in FORMATS]
    + [(name, "parquet") for name in ("config.toml", "README.txt", "truth/stages.parquet")],
)
def test_somebody_else_s_file_is_never_overwritten(tmp_path, name, format):
    simulate(tmp_path, SMALL, format)
    if name == "events.parquet":
        pq.write_table(pa.table({"type": ["impression"]}), tmp_path / name)
    else:
        (tmp_path / name).write_text("mine\n")
    before = contents(tmp_path)
    with pytest.raises(NearlineError, match=f"{name} is not as a simulation left it"):
        simulate(tmp_path, replace(SMALL, seed=1), format)
    assert contents(tmp_path) == before


def test_an_interrupted_simulation_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    simulate(tmp_path, SMALL)
    before, run_days = contents(tmp_path), folder.run_days

    def interrupted(shop):
        yield next(run_days(shop))
        raise KeyboardInterrupt

    monkeypatch.setattr(folder, "run_days", interrupted)
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, replace(SMALL, seed=1))
    assert contents(tmp_path) == before


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(NearlineError, match="cannot write a simulation to"):
        simulate(tmp_path / "out", SMALL)


@pytest.mark.parametrize("format", FORMATS)
def test_a_shop_with_no_visits_logs_only_attributes(tmp_path, format):
    shop = Shop(users=1, items=1, days=2, visits_per_day=0, repeat_share=0)
    files = simulate(tmp_path, shop, format)
    assert files.events == 2
    assert pq.read_metadata(files.truth).num_rows == 0


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="format must be one of parquet, jsonl, csv"):
        simulate(tmp_path, SMALL, "xml")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("users", 0),
        ("items", 2.5),
        ("days", 10**7),
        ("seed", -1),
        ("drift_day", 14),
        ("drift_size", float("nan")),
        ("visits_per_day", "many"),
        ("purchase_delay_hours", 0),
        ("repeat_share", 2),
        ("start", "2026-01-01"),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(ConfigError, match=f"^{name} must"):
        Shop(**{name: value})
