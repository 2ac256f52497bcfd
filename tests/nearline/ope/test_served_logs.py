"""The whole loop: rankings, impressions that carry them back, learning, and evaluation."""

from collections import Counter

import numpy as np
import pytest

from nearline.ope.evaluation import evaluate_policy
from nearline.serving.ranker import Ranker
from tests.nearline.replays import rows

START, MINUTE = 1_767_225_600_000, 60_000
CONFIG = {"tasks": {"click": {"window": "10m"}}, "bandits": {"item_share": 0.5}}
OLD, NEW = {"good": 0.4, "poor": 0.05}, {"hit": 0.7, "fair": 0.2, "flop": 0.05}
ROUND = 300


def test_what_is_served_comes_back_as_samples_moves_the_bandit_and_can_be_evaluated(
    learn, tmp_path
):
    random = np.random.default_rng(0)

    def shown(minute, item, **served):
        ids = {"user_id": f"u{minute % 40}", "item_id": item, "ts": START + minute * MINUTE}
        clicked = random.random() < (OLD | NEW)[item]
        return [{"type": "impression"} | ids | served] + [{"type": "click"} | ids] * clicked

    history = [each for n in range(1500) for each in shown(n, str(random.choice([*OLD])))]
    run, served, picks = learn(history, settings=CONFIG), [], []
    for start in (1500, 1500 + ROUND):
        log = []
        with Ranker(run.path, follow=False, seed=start) as ranker:
            known = ranker.rank("u1", [*OLD])["items"]
            assert [(each["item_id"], each["propensity"]) for each in known] == [
                (i, 1) for i in OLD
            ]
            for minute in range(start, start + ROUND):
                reply = ranker.rank(f"u{minute % 40}", [*OLD, *NEW], ts=START + minute * MINUTE)
                top = reply["items"][0]
                back = {"release": reply["release"], "propensity": top["propensity"], "position": 1}
                log += shown(minute, top["item_id"], **back)
                served.append((top["item_id"], reply["release"], top["propensity"]))
        picks.append(Counter(item for item, _, _ in served[-ROUND:]))
        run = learn(log, settings=CONFIG, close=start > 1500)

    query = "SELECT item_id, release, propensity FROM samples WHERE position = 1 ORDER BY ts"
    assert rows(run, query) == served
    assert len({release for _, release, _ in served}) == 2
    assert picks[0]["flop"] > 30 and picks[1]["flop"] < 5 and picks[1]["hit"] > 120

    (tmp_path / "hit.csv").write_text("item_id,probability\nhit,1")
    result = evaluate_policy(run.path, policy_file=tmp_path / "hit.csv")
    assert result.left_out["no propensity"] == 1500
    assert result.mean_weight == pytest.approx(1, abs=0.25)  # its standard error is 0.07
    assert all(each.low < NEW["hit"] < each.high for each in result.estimates.values())
