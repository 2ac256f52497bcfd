"""The example configs on the real logs in the folder that NEARLINE_DATA names."""

import json
import os
import re
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

import nearline
from nearline.monitor.report import write_report
from tests.nearline.replays import rows

EXAMPLES = Path(__file__).parents[2] / "examples"
DATA = Path(os.environ.get("NEARLINE_DATA", ""))

pytestmark = pytest.mark.skipif(not DATA.name, reason="NEARLINE_DATA names no folder of real logs")


@pytest.fixture(scope="module")
def kuairand(tmp_path_factory):
    log, out = DATA / "kuairand" / "log.csv", tmp_path_factory.mktemp("kuairand")
    return nearline.replay(log, out, EXAMPLES / "kuairand.toml", close_windows=True).run


def test_kuairand_gives_its_published_counts(kuairand):
    counts = 'SELECT count(*), sum(click), sum(long_view), sum("like") FROM samples'
    assert rows(kuairand, counts) == [(167_055, 75_454, 53_221, 2_963)]
    distinct = "SELECT count(DISTINCT user_id), count(DISTINCT item_id), count(*) FROM predictions"
    assert rows(kuairand, distinct) == [(24_079, 6_075, 167_055)]
    manifest = kuairand.manifest()
    assert manifest.events["impression"] == {"used": 167_055, "repeat": 4_750, "organic": 0}
    assert manifest.rejected == 0


def test_kuairands_report_says_how_thin_the_evidence_is(kuairand, tmp_path):
    page = write_report(kuairand.path, tmp_path / "report.html").read_text()
    data = json.loads(re.search('id="data".*?>(.*)</script>', page)[1])
    counts = """SELECT count(*) FILTER (impressions < 10), count(*) FROM stages
        WHERE period = ?::TIMESTAMP AND stage <> 'dormant'"""
    [(thin, active)] = rows(kuairand, counts, data["stages"]["period"])
    assert thin > active / 2
    assert f"thin for {thin:,} of {active:,} active" in data["verdict"]["evidence"]["sentence"]
    assert data["verdict"]["state"] == "steady"
    assert data["users"] == {"held": 24_079, "all": True}


@pytest.mark.parametrize(
    ("task", "least"), [("click", 0.737), ("long_view", 0.735), ("like", 0.82)]
)
def test_kuairand_reaches_its_auc_on_the_second_half(kuairand, task, least):
    scored = kuairand.sql(
        f"""SELECT "{task}" AS label, p_{task} AS p FROM samples s JOIN predictions USING (serial)
        ORDER BY s.ts, serial OFFSET {167_055 // 2}"""
    )
    assert roc_auc_score(scored["label"].to_numpy(), scored["p"].to_numpy()) >= least


def test_the_open_bandit_sample_replays_with_no_users(command, tmp_path):
    log, config = DATA / "obd" / "random" / "all.csv.gz", EXAMPLES / "obd.toml"
    status = command("replay", log, "--config", config, "--out", tmp_path, "--close-windows").status
    assert status == 0
    query = "SELECT count(*), sum(click), count(user_id), min(propensity), max(propensity)"
    assert rows(nearline.Run(tmp_path), f"{query} FROM samples") == [
        (10_000, 38, 0, 1 / 80, 1 / 80)
    ]
