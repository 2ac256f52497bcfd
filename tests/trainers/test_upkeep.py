import pyarrow as pa
import pyarrow.parquet as pq

from trainers import upkeep
from trainers.checkpoints import Manifest
from trainers.lake import RAW


def live_for(run, checkpoints):
    manifest = Manifest({})
    (run / "lake" / RAW).mkdir(parents=True)
    for manifest.number in range(1, checkpoints + 1):
        part = f"lake/{RAW}/{manifest.number:08d}.parquet"
        pq.write_table(pa.table({"n": [manifest.number] * 3}), run / part)
        manifest.lake.setdefault(RAW, []).append(part)
        upkeep.merge_small_parts(run, manifest)
        upkeep.sweep(run, manifest, keep=2)
        upkeep.mirror(run, manifest)
    return manifest


def test_hundreds_of_checkpoints_leave_few_files_with_every_row_once(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "GRACE", -1)
    parts = live_for(tmp_path, 300).lake[RAW]
    expected = [n for n in range(1, 301) for _ in range(3)]
    assert [
        n for part in parts for n in pq.read_table(tmp_path / part)["n"].to_pylist()
    ] == expected
    assert sorted(pq.read_table(tmp_path / "lake" / "events")["n"].to_pylist()) == expected
    assert len(parts) < 20
    assert len(list((tmp_path / "lake" / RAW).iterdir())) < 30


def test_a_merged_part_stays_for_the_queries_that_have_begun(tmp_path):
    assert len(live_for(tmp_path, 20).lake[RAW]) < 8
    assert (tmp_path / "lake" / RAW / "00000001.parquet").exists()


def test_and_for_as_long_as_a_kept_checkpoint_lists_it(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "GRACE", -1)
    assert len(live_for(tmp_path, 8).lake[RAW]) == 1
    assert (tmp_path / "lake" / RAW / "00000001.parquet").exists()
