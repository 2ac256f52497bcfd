"""Ask `/rank`, then let the replay go on with those impressions, and compare the two."""

import shutil

import pytest

import nearline
from nearline.serving.ranker import Ranker
from tests.nearline.replays import DAY, HOUR, MINUTE, SECOND, START, TASKS, config, rows, write_log
from tests.nearline.serving.servers import served

MODELS = {"main": {}, "other": {"interest": "none", "weighting": "fixed", "embedding_size": 4}}
BIG = 2**63 + 1


@pytest.fixture(scope="module")
def history(shop_records, tmp_path_factory):
    """A run whose attributes come from tables, and whose last second has a click in it."""
    folder = tmp_path_factory.mktemp("parity")
    events = [each for each in shop_records if each["type"] not in ("user", "item")]
    users, items = ({each[key] for each in events} for key in ("user_id", "item_id"))
    tables = {
        "users": [{"user_id": u, "segment": f"s{n % 3}"} for n, u in enumerate(sorted(users))],
        "items": [
            {"item_id": item, "category": n % 4, "price": 1.5 * n}
            for n, item in enumerate([*sorted(items), "unshown"])
        ],
    }
    paths = {
        name: {"path": str(write_log(folder / f"{name}.csv", table))}
        for name, table in tables.items()
    }
    bare = ("segment", "category", "price")
    events = [{k: v for k, v in each.items() if k not in bare} for each in events]
    # Far enough from the rest, and from midnight, that nothing else falls due around it.
    end = (events[-1]["ts"] // DAY + 1) * DAY + 7 * HOUR
    events += [
        {"type": kind, "user_id": user, "item_id": 7, "ts": end - ago}
        for user in ("u1", BIG)
        for kind, ago in (("impression", 30 * SECOND), ("click", SECOND if user == BIG else 9000))
    ]
    events.append({"type": "impression", "user_id": "u2", "item_id": "i2", "ts": end})
    log = write_log(folder / "log.jsonl", events)
    return nearline.replay(log, folder / "run", config(models=MODELS, input=paths)).run, log, end


REQUESTS = [
    *({"user_id": f"u{n}", "context": {"page": "home"}} for n in range(1, 9)),
    {"user_id": "u9", "user": {"segment": "s0"}, "context": {"page": "unheard of", "price": 3}},
    {"user_id": BIG},
    {"user_id": "stranger"},
    {"user_id": "newcomer", "user": {"segment": "s1"}},
    {"context": {"page": "search"}},
]
ITEMS = [
    *(f"i{n}" for n in range(1, 9)),
    7.0,
    "007",
    "unshown",
    {"item_id": "i9", "category": 2.0, "price": "19.9"},
    {"item_id": "brand new", "category": "1", "price": 1e9},
    {"item_id": "i10", "price": None},
]


def impressions_of(request, ts):
    shared = {"user_id": request.get("user_id"), "ts": ts, "impression_id": "asked"}
    shared |= request.get("user", {}) | request.get("context", {})
    for item in ITEMS:
        own = item if isinstance(item, dict) else {"item_id": item}
        yield {"type": "impression"} | shared | {k: v for k, v in own.items() if v is not None}


@pytest.mark.parametrize(
    ("close", "after"),
    [(False, None), (False, 1), (False, MINUTE), (True, None), (True, 3 * HOUR)],
    ids=["at the clock", "within the lateness", "a minute on", "closed", "closed, hours on"],
)
def test_rank_gives_the_trainers_own_probabilities(history, tmp_path, close, after):
    run, log, end = history
    folder = shutil.copytree(run.path, tmp_path / "run")
    if close:
        nearline.replay(log, folder, close_windows=True)
    given, stages, shown = {}, {}, []
    with served(Ranker(folder, follow=False)) as client:
        for request in REQUESTS:
            user = request.get("user_id") and str(request["user_id"])
            for model in MODELS:
                asked = request | {"items": ITEMS, "model": model, "ts": after and end + after}
                reply = client.post("/rank", json=asked).json()
                stages[user] = reply["stage"]
                for item in reply["items"]:
                    given[model, user, item["item_id"]] = list(item["p"].values())
            shown += impressions_of(request, reply["ts"])

    nearline.replay(write_log(tmp_path / "next.jsonl", shown), folder, close_windows=True)
    run, chances = nearline.Run(folder), ", ".join(f"p_{task}" for task in TASKS)
    where = "WHERE impression_id = 'asked'"
    predicted = rows(run, f"SELECT model, user_id, item_id, [{chances}] FROM predictions {where}")
    assert len(predicted) == len(given) == len(MODELS) * len(REQUESTS) * len(ITEMS)
    assert len({p[0] for p in given.values()}) > 0.9 * len(given)
    for *key, expected in predicted:
        assert given[tuple(key)] == pytest.approx(expected, abs=1e-6, rel=0), key
    assert stages == dict(rows(run, f"SELECT user_id, stage FROM samples {where}"))
    assert len(set(stages.values())) > 1


def test_closing_a_young_run_serves_the_stages_that_the_trainer_goes_on_with(shop_records, learn):
    log = [each for each in shop_records if each["ts"] < START + 23 * HOUR]
    users = sorted({each["user_id"] for each in log if each["type"] == "impression"})
    ranker = Ranker(learn(log, close=True).path, follow=False)
    replies = {user: ranker.rank(user, ["unknown"]) for user in users}
    asked = [
        {"type": "impression", "user_id": user, "item_id": "unknown", "ts": reply["ts"]}
        for user, reply in replies.items()
    ]
    run = learn(asked, close=True)
    stages = rows(run, "SELECT user_id, stage FROM samples WHERE item_id = 'unknown'")
    assert {user: reply["stage"] for user, reply in replies.items()} == dict(stages)
