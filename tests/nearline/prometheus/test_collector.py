import shutil
import time

import pytest
from prometheus_client import generate_latest

import nearline
from nearline.prometheus.collector import RunCollector
from tests.nearline.prometheus.scrapes import promtool, samples, total
from tests.nearline.replays import rows


def text_of(path):
    return generate_latest(RunCollector(path)).decode()


def test_the_figures_are_those_of_the_views(shop_run, shop_records):
    text = text_of(shop_run.path)
    promtool("check", "metrics", given=text)
    [(impressions,)] = rows(shop_run, "SELECT count(*) FROM predictions")
    assert total(text, "nearline_events_total", type="impression", outcome="used") == impressions
    clock = total(text, "nearline_clock_timestamp_seconds")
    assert clock == pytest.approx(shop_records[-1]["ts"] / 1000, abs=86_400)
    assert 0 <= time.time() - total(text, "nearline_checkpoint_timestamp_seconds") < 86_400
    assert 0 < total(text, "nearline_steps_total") < total(text, "nearline_learned_rows_total")
    newest = nearline.Ranker(shop_run.path, follow=False).release
    assert total(text, "nearline_release_number") == int(newest.removeprefix("r"))

    latest = "period = (SELECT max(period) FROM stages WHERE complete)"
    stages = rows(shop_run, f"SELECT stage, count(*) FROM stages WHERE {latest} GROUP BY stage")
    assert len(stages) > 1
    for stage, users in stages:
        assert total(text, "nearline_stage_users", stage=stage) == users
        share = users / sum(count for _, count in stages)
        assert total(text, "nearline_stage_ratio", stage=stage) == pytest.approx(share)
    assert total(text, "nearline_alerts_open", kind="stage_drift") == 0
    for absent in ("nearline_lag_seconds", "nearline_webhook_pending_alerts"):
        assert total(text, absent) is None


def test_a_folder_with_no_checkpoint_or_a_damaged_one_still_answers(shop_run, tmp_path):
    def figures():
        return {each.name: each.value for each in samples(text_of(tmp_path))}

    assert figures() == {"nearline_run_readable": 1, "nearline_checkpoints_total": 0}
    shutil.copytree(shop_run.path / "checkpoints", tmp_path / "checkpoints")
    assert figures() == {"nearline_run_readable": 0}
    max(tmp_path.glob("checkpoints/*/manifest.json")).write_text("{")
    assert figures() == {"nearline_run_readable": 0}
