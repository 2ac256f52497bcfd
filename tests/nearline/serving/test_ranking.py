import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from nearline.serving.errors import RequestError
from nearline.serving.ranker import Ranker
from tests.nearline.replays import rows

ITEMS = [f"i{n}" for n in range(20)]
USERS = [f"u{n}" for n in range(30)]


def test_by_default_the_score_is_the_sum_of_the_tasks_chances(ranker):
    items = ranker.rank("u1", ITEMS, explore=False)["items"]
    scores = [each["score"] for each in items]
    assert scores == pytest.approx([sum(each["p"].values()) for each in items])
    assert scores == sorted(scores, reverse=True)


def test_a_reply_that_explores_is_still_in_the_order_of_its_scores(ranker):
    raised = 0
    for _ in range(10):
        items = ranker.rank("stranger", [*ITEMS, "fresh"])["items"]
        blends = [sum(each["p"].values()) for each in items]
        scores = [each["score"] for each in items]
        assert scores == pytest.approx([max(blends[slot:]) for slot in range(len(items))])
        raised += scores != pytest.approx(blends)
    assert raised


def test_a_stage_may_have_a_blend_of_its_own(shop_run):
    serving = {"blend": {"click": 1, "purchase": 30}, "stages": {"new": {"stay": -2}}}
    ranker, stages = Ranker(shop_run.path, {"serving": serving}, follow=False), set()
    for user in USERS:
        ranking = ranker.rank(user, ITEMS, explore=False)
        stages.add(ranking["stage"])
        chances = [each["p"] for each in ranking["items"]]
        expected = [
            -2 * p["stay"] if ranking["stage"] == "new" else p["click"] + 30 * p["purchase"]
            for p in chances
        ]
        assert [each["score"] for each in ranking["items"]] == pytest.approx(expected)
        assert expected == sorted(expected, reverse=True)
    assert "new" in stages and len(stages) > 1


def test_a_propensity_is_how_often_the_item_gets_its_slot(shop_run):
    ranker, draws = (
        Ranker(shop_run.path, {"bandits": {"item_share": 0.3}}, follow=False, seed=0),
        400,
    )
    counts, stated = Counter(), {}
    for _ in range(draws):
        for slot, item in enumerate(ranker.rank("stranger", [*ITEMS[:4], "fresh"])["items"]):
            counts[slot, item["item_id"]] += 1
            stated[slot, item["item_id"]] = item["propensity"]
    assert len(stated) > 8
    assert {key: count / draws for key, count in counts.items()} == pytest.approx(stated, abs=0.08)


def test_strangers_and_unknown_items_get_about_the_usual_rate(ranker, shop_run):
    [(usual,)] = rows(shop_run, "SELECT avg(click) FROM samples")
    for user in (None, "stranger"):
        ranking = ranker.rank(user, ["unheard of"], context={"page": "home"})
        assert ranking["stage"] == "new"
        assert usual / 2 < ranking["items"][0]["p"]["click"] < usual * 2


def test_a_request_leaves_no_trace_and_its_items_do_not_affect_each_other(ranker):
    def clicks(items, **more):
        return {e["item_id"]: e["p"]["click"] for e in ranker.rank("u1", items, **more)["items"]}

    before = clicks(ITEMS)
    assert clicks(ITEMS, ts="2026-06-01", user={"segment": "other"}) != before
    clicks([{"item_id": "i1", "category": "other", "price": 1}])
    assert clicks(ITEMS) == before
    assert clicks(["i3"])["i3"] == pytest.approx(before["i3"], abs=1e-6)


def test_a_time_in_the_past_is_taken_at_the_clock(ranker):
    ancient, old = (ranker.rank("u1", ITEMS, ts=ts, explore=False) for ts in (0, "2025-01-01"))
    assert ancient == old
    assert old["ts"][:10] == ranker.rank("u1", ITEMS)["ts"][:10] == "2026-01-05"


def test_items_may_be_any_sequence_but_text(ranker):
    ranking = ranker.rank(np.int64(1), np.arange(3))
    assert {each["item_id"] for each in ranking["items"]} == {"0", "1", "2"}
    with pytest.raises(RequestError, match="Expected `array`"):
        ranker.rank("u1", "i1")


_AFTER_WARMING = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from nearline.serving.ranker import Ranker

ranker = Ranker(sys.argv[1], follow=False)
kernels = [each for each in gc.get_objects() if issubclass(type(each), Dispatcher)]
before = [len(kernel.signatures) for kernel in kernels]
assert sum(before)
for user in (None, "stranger", *(f"u{n}" for n in range(30))):
    for items in (["i1"], ["new"], ["i1", "i2"], [f"i{n}" for n in range(200)]):
        for ts in (None, "2026-03-01"):
            ranker.rank(user, items, ts=ts, context={"page": "home"} if ts else None)
print([k.__name__ for k, count in zip(kernels, before) if len(k.signatures) > count])
"""


def test_no_request_waits_for_a_kernel_to_compile(shop_run):
    command = [sys.executable, "-c", _AFTER_WARMING, shop_run.path]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True) == "[]\n"
