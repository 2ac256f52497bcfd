"""A replay that releases after every batch, as a live trainer does, and followers of its files."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import nearline
from features.keyed import KeyedRows
from nearline import following
from nearline.engine import Engine
from nearline.following import Follower, load_release
from tests.nearline.replays import config, write_log
from tests.trainers.steps import changed, frozen
from trainers.releases.store import Store

SMALL = {"embedding_memory_mb": 0.01}


def contents(parts, models):
    """All that is served, whatever the order of rows."""

    def ordered(state):
        if not isinstance(state, dict):
            return state
        key = next((name for name in ("key", "keys") if name in state), None)
        if key is None:
            return {name: ordered(part) for name, part in state.items()}
        order = np.argsort(state[key])
        rows = {
            n: v[order] for n, v in state.items() if len(np.shape(v)) and n not in ("gone", "text")
        }
        text = state["text"].take(order).to_pylist() if "text" in state else None
        return rows | {"text": str(text), "dense": state.get("dense")}

    shared = {name: getattr(parts, name).state_dict() for name in ("items", "stages", "posteriors")}
    return frozen(ordered(shared | {name: m.weights(full=True) for name, m in models.items()}))


@pytest.fixture(scope="module")
def released(shop_records, tmp_path_factory):
    """The run, and for each release what the trainer held and what a follower then did."""
    folder = tmp_path_factory.mktemp("released")
    run, take, seen = folder / "run", Engine.take, {}
    follower = Follower(run)

    def take_and_release(engine, events):
        engine.releaser.prompt = True
        take(engine, events)
        for _ in range(2):
            engine.releaser.writer.wait()
            engine.releaser.offer_news()
        engine.releaser.writer.wait()
        if update := follower.poll():
            release = update()
            seen[release.name] = SimpleNamespace(
                trainer=contents(engine.trainer, engine.trainer.learners),
                followed=contents(release, release.models),
                release=release,
            )

    settings = config(
        models={"main": SMALL, "other": SMALL | {"weighting": "fixed"}}, bandits={"new_for": "1h"}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "take", take_and_release)
        patch.setattr("nearline.replaying._SMALLEST_BATCH", 100)
        patch.setattr("trainers.releases.writer._SHORTEST_CHAIN", 8)
        # Tables drop their rows at once, so that a short log has tombstones.
        patch.setattr(KeyedRows, "expire", lambda t, now, life: t.keep(t["seen"] >= now - life))
        nearline.replay(write_log(folder / "log.jsonl", shop_records), run, settings)
    return run, seen


@pytest.fixture
def store(released, tmp_path):
    """A copy that points at `start`, with `deltas` and then a `full` release to go through."""
    shutil.copytree(released[0] / "releases", tmp_path / "releases")
    store = Store(tmp_path)
    entries = store.entries()
    second = [place for place, each in enumerate(entries) if each.size("full")][1]
    store.start, *store.deltas, store.full = (each.name for each in entries[: second + 1])
    store.point("current", store.start)
    return store


def tear(store, name):
    path = max((store.root / name).glob("*/*"), key=lambda each: each.stat().st_size)
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    return lambda: path.write_bytes(whole)


def test_a_base_and_its_deltas_equal_the_trainer_and_the_full_release(released):
    run, seen = released
    store = Store(run)
    for name, each in seen.items():
        assert not changed(each.followed, each.trainer), name
    entries = [each for each in store.entries() if each.name in seen and each.parent]
    fulls = [each.name for each in entries if each.size("full")]
    assert fulls and len(entries) > 10
    for name in (*fulls, entries[-1].name):
        loaded = load_release(run, name)
        assert not changed(contents(loaded, loaded.models), seen[name].followed)
    deltas = [store.read(each, "delta") for each in entries]
    assert any(len(each["models"]["main"]["gone"]) for each in deltas)
    assert any(len(each["posteriors"]["_users"]["_counts"]["table"]["dropped"]) for each in deltas)


def test_nothing_is_released_twice(released):
    entries = [each for each in Store(released[0]).entries() if not each.last]
    assert len({(each.clock, each.samples) for each in entries}) == len(entries)


def test_polling_leaves_the_release_in_use_alone(store):
    follower = Follower(store.root.parent)
    release = follower.poll()()
    before = contents(release, release.models)
    assert follower.poll() is None
    store.point("current", store.deltas[-1])
    update = follower.poll()
    assert release.name == store.start and not changed(before, contents(release, release.models))
    assert update() is release and release.name == store.deltas[-1]
    assert changed(before, contents(release, release.models))


def test_a_torn_delta_is_refused_until_the_next_full_release(store):
    follower = Follower(store.root.parent)
    follower.poll()()
    tear(store, store.deltas[2])
    store.point("current", store.deltas[4])
    assert follower.poll()().name == load_release(store.root.parent).name == store.deltas[1]
    store.point("current", store.deltas[5])
    assert follower.poll() is None
    assert follower.refused == 1 and f"{store.deltas[2]} is damaged" in follower.problem
    store.point("current", store.full)
    assert follower.poll()().name == store.full and follower.problem is None


def test_a_start_on_a_torn_full_release_takes_the_last_good_one_and_tries_again(store, monkeypatch):
    monkeypatch.setattr(following, "_RETRY", 0)
    mend, follower = tear(store, store.full), Follower(store.root.parent)
    store.point("current", store.full)
    assert follower.poll()().name == store.deltas[-1]
    assert follower.poll() is None
    mend()
    assert follower.poll()().name == store.full


def test_a_pin_goes_back_and_a_damaged_pointer_loses_nothing(store):
    follower = Follower(store.root.parent)
    (store.root / "current.json").write_text('{"rel')
    assert follower.poll()().name == store.names()[-1]
    store.point("pinned", store.deltas[0])
    assert follower.poll()().name == store.deltas[0] and follower.pinned
    store.point("pinned", None)
    assert follower.poll()().name == store.names()[-1] and not follower.pinned


def test_a_damaged_pin_is_not_taken_as_lifted(store):
    follower = Follower(store.root.parent)
    store.point("current", store.full)
    store.point("pinned", store.start)
    follower.poll()()
    (store.root / "pinned.json").write_text("")
    assert follower.poll() is None and follower.pinned
    store.point("pinned", None)
    assert follower.poll()().name == store.full
