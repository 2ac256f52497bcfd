import os
from collections import Counter
from pathlib import Path

import pytest

from nearline.config.reading import load_config
from stream.events import IMPRESSION, ITEM_UPDATE, USER_UPDATE

EXAMPLES = Path(__file__).parents[3] / "examples"
DATA = Path(os.environ.get("NEARLINE_DATA", ""))
real = pytest.mark.skipif(not DATA.name, reason="NEARLINE_DATA names no folder of real logs")


@pytest.fixture
def read_as(read):
    def read_as(example, log):
        config = load_config(EXAMPLES / f"{example}.toml")
        layout = config.layout
        return read(log, tasks=layout.tasks, fields=layout.fields, **vars(config.input))

    return read_as


@real
def test_kuairand_has_its_published_counts(read_as):
    log = read_as("kuairand", DATA / "kuairand")
    distinct = {
        (e["kind"], e["user_id"], e["item_id"], e["impression_ts"] or e["ts"]) for e in log.events
    }
    counts = Counter(kind for kind, *_ in distinct)
    assert [counts[kind] for kind in (IMPRESSION, 0, 1, 2)] == [167_055, 75_454, 53_221, 2_963]
    assert counts[USER_UPDATE] >= 24_079
    assert counts[ITEM_UPDATE] >= 6_075
    assert (log.records, log.rejected) == (171_805, [])


@real
def test_the_open_bandit_sample_has_its_clicks_and_propensities(read_as):
    logs = [read_as("obd", DATA / "obd" / policy / "all.csv.gz") for policy in ("random", "bts")]
    assert [(log.impressions, log.rejected) for log in logs] == [(10_000, [])] * 2
    assert sum(log["kind"].count(0) for log in logs) == 80
    assert set(logs[0]["propensity"]) == {None, 1 / 80}


def test_a_shop_log_needs_no_impression_ids(read_as, write):
    text = "event_time,event_type,product_id,category_id,brand,price,user_id\n" + "".join(
        f"2026-01-01 09:3{n}:00 UTC,{kind},1,2,acme,9.5,3\n"
        for n, kind in enumerate(["view", "cart", "purchase"])
    )
    log = read_as("shop", write("shop.csv", text))
    assert log["kind", "value", "field.brand"] == [(kind, 9.5, "acme") for kind in (-1, 0, 1)]
