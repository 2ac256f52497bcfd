"""What a ranker does as its run moves on, or is damaged."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import nearline
from nearline.following import Follower, NamedRelease
from nearline.ownership import make_folder
from nearline.serving.ranker import Ranker
from nearline.serving.ranking import Rankings
from nearline.serving.users import Users
from tests.nearline.replays import DAY, MINUTE, config, event, write_log
from tests.nearline.serving.deltas import released
from tests.nearline.serving.servers import metrics, served
from trainers.releases.store import Store

SWAPS = 100
REQUEST = {
    "user_id": "u1",
    "items": [f"i{n}" for n in range(30)],
    "ts": "2026-01-09T00:00:00Z",
    "explore": False,
}


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(scope="module")
def series(shop_records, tmp_path_factory):
    """A run, the names of its releases in order, and what each alone answers to `REQUEST`."""
    folder, more = tmp_path_factory.mktemp("series"), []
    for n in range(4 * (SWAPS + 1)):
        shown = (DAY + 4 * n * MINUTE, f"u{n % 7}", f"i{n % 41}")
        more += [event("impression", *shown), event("click" if n % 3 else "cart", *shown)]
    settings = config(releases={"gate": False, "keep": 1000})
    run = folder / "run"
    nearline.replay(write_log(folder / "first.jsonl", shop_records[:300]), run, settings)
    rankings, follower, replies = Rankings(settings, Users(run), None), Follower(run), {}
    for name in released(run, write_log(folder / "rest.jsonl", more), SWAPS + 1):
        replies[name] = rankings.rank(REQUEST, follower.poll()())
    assert len({str(reply["items"]) for reply in replies.values()}) >= SWAPS
    return run, list(replies), replies


@pytest.fixture
def store(series, tmp_path):
    """Of a copy of the run, at the first of the series."""
    run, names, _ = series
    store = Store(shutil.copytree(run, tmp_path / "run"))
    store.point("current", names[0])
    return store


def test_across_100_swaps_no_request_fails_or_mixes_two_releases(series, store, monkeypatch):
    (_, names, replies), stop, seen = series, threading.Event(), []
    load = NamedRelease._load_models

    def slowly(release, state):
        time.sleep(0.002)  # With the statistics new and the weights still old.
        load(release, state)

    def ask():
        while not stop.is_set():
            seen.append(client.post("/rank", json=REQUEST).raise_for_status().json())

    monkeypatch.setattr(NamedRelease, "_load_models", slowly)
    with served(Ranker(store.root.parent)) as client, ThreadPoolExecutor(3) as threads:
        askers = [threads.submit(ask) for _ in range(3)]
        try:
            # By deltas, and last back to the first, which is loaded whole.
            for name in [*names, names[0]]:
                store.point("current", name)
                until(
                    lambda name=name: (
                        any(each.done() for each in askers)
                        or (seen and seen[-1]["release"] == name)
                    )
                )
        finally:
            stop.set()
        for each in askers:
            each.result()
        assert metrics(client)["nearline_serve_release_swaps_total",] == SWAPS + 2
    assert {reply["release"] for reply in seen} == set(names)
    assert [reply["release"] for reply in seen if reply != replies[reply["release"]]] == []


def flip_a_bit(release):
    file = max(release.glob("delta/*"), key=lambda path: path.stat().st_size)
    content = file.read_bytes()
    file.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda release: next(release.glob("delta/*")).write_bytes(b""),
        lambda release: (release / "release.json").write_text('{"name": '),
        lambda release: shutil.rmtree(release / "delta"),
    ],
    ids=["a bit", "torn", "torn manifest", "no files"],
)
def test_a_damaged_release_is_refused_while_the_last_good_one_serves(series, store, damage):
    run, names, replies = series
    with served(Ranker(store.root.parent)) as client:
        damage(store.root / names[1])
        store.point("current", names[1])
        until(lambda: metrics(client)["nearline_serve_releases_refused_total",])
        assert client.post("/rank", json=REQUEST).json() == replies[names[0]]
        with Ranker(store.root.parent, follow=False) as restarted:
            assert restarted.answer(REQUEST) == replies[names[0]]

        shutil.copytree(Store(run).root / names[1], store.root / names[1], dirs_exist_ok=True)
        store.point("current", names[2])
        until(lambda: client.get("/readyz").json()["release"] == names[2])
        assert client.post("/rank", json=REQUEST).json() == replies[names[2]]


def test_a_run_with_no_release_gives_503_until_it_has_one(shop_records, learn, tmp_path):
    make_folder(tmp_path / "run")
    with served(ranker := Ranker(tmp_path / "run")) as client:
        reply = client.post("/rank", json=REQUEST)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert "no release" in reply.json()["detail"]
        assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert metrics(client)["nearline_serve_ready",] == 0

        # Then it keeps up with each replay: its release, its users' state and its settings.
        limited = config(serving={"max_items": 30, "blend": {"cart": 1}})
        for part, settings in ((shop_records[:300], config()), (shop_records[300:600], limited)):
            learn(part, settings=settings)
            expected = Ranker(tmp_path / "run", follow=False).answer(REQUEST)
            until(lambda wanted=expected: client.post("/rank", json=REQUEST).json() == wanted)
        assert ranker.settings == limited.serving
        assert client.get("/readyz").is_success


def test_it_goes_on_serving_when_the_run_is_gone(series, store, tmp_path):
    _, names, replies = series
    with Ranker(store.root.parent) as ranker:
        store.root.parent.rename(tmp_path / "gone")
        time.sleep(0.3)
        assert ranker.answer(REQUEST) == replies[names[0]]
