"""An outage and an exclusion in a run that is live, and what serving makes of an outage."""

import random

import pytest

import nearline
from nearline.exclusions import exclude
from tests.nearline.live.stacks import eventually
from tests.nearline.replays import HOUR, MINUTE, SECOND, START, config, event, rows


@pytest.fixture(scope="module")
def records():
    """An impression a minute for twelve hours. From the fourth to the eighth, none is clicked."""
    rng, records = random.Random(0), []
    for ts in range(0, 12 * HOUR, MINUTE):
        ids = {"user": str(rng.randrange(60)), "item": str(rng.randrange(5))}
        records.append(event("impression", ts, **ids))
        if rng.random() < 0.5 and not 4 * HOUR <= ts < 8 * HOUR:
            records.append(event("click", ts + SECOND, **ids))
    return records


def test_a_live_run_pauses_where_a_replay_does(stack_with, records, learn):
    stack = stack_with(features={})
    stack.send(records)
    processes = stack.start_roles(roles=["trainer", "features"])
    eventually(lambda: any((stack.run.path / "checkpoints").glob("0*")), "a checkpoint")
    span = {"start": "2026-01-01T10:00", "end": "2026-01-01T11:00"}
    exclude(stack.run.path, *span.values())
    processes += stack.start_roles(roles=["ingest"])
    stack.await_count("samples", 700)
    stack.stop(*processes)
    live = stack.run

    replayed = learn(records, settings=config(features={}, outages={"exclude": {"same": span}}))
    assert rows(live, "SELECT task FROM outages WHERE source = 'detected'") == [("click",)]
    for query in (
        "FROM outages WHERE source = 'detected'",
        "FROM alerts WHERE kind LIKE 'label%' ORDER BY ts",
        "SELECT ts, click, click_final FROM samples WHERE hour(ts) < 11 ORDER BY ts",
    ):
        assert rows(live, query) == rows(replayed, query)
    # The live clock has run on a little, and may have ended a few more waits.
    query = "SELECT sum(trials) FROM posteriors WHERE bandit = 'new_item'"
    assert rows(live, query)[0] == pytest.approx(rows(replayed, query)[0], abs=11)


def test_serving_makes_up_for_unseen_labels_as_the_trainer_does(records, learn):
    settings = config(features={})
    early = [each for each in records if each["ts"] <= START + 7 * HOUR]
    run, ts = learn(early, settings=settings), 7 * HOUR + 5 * SECOND + 1
    assert rows(run, "SELECT end_ts FROM outages") == [(None,)]
    user = early[-1]["user_id"]
    with nearline.Ranker(run.path, follow=False) as ranker:
        (served,) = ranker.rank(user, ["1"], ts=START + ts, explore=False)["items"]
    learn([event("impression", ts, user, "1")], settings=settings)
    ((p_click,),) = rows(run, "SELECT arg_max(p_click, ts) FROM predictions")
    assert served["p"]["click"] == pytest.approx(p_click, abs=1e-5)
