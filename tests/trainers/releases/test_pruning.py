import pytest

from stream.duration import DAY, HOUR, MINUTE
from trainers.releases import store as stores
from trainers.releases.pruning import prune
from trainers.releases.settings import ReleaseSettings
from trainers.releases.store import Entry, Store


@pytest.fixture
def live(tmp_path, monkeypatch):
    """Adds a release at a time, which is the wall's too, and prunes. Nothing waits for a disk."""
    store, added = Store(tmp_path), []
    monkeypatch.setattr("os.fsync", lambda _: None)

    def live(now, part="full", **more):
        monkeypatch.setattr(stores, "wall_time", lambda: now)
        parent = (added[-1].name, added[-1].checksum) if added and part else None
        entry = store.add(
            Entry(now, 0, "", not part, parent=parent, **more), {part: {}} if part else {}
        )
        added.extend([entry] if part else [])
        prune(store, ReleaseSettings())
        return entry.name

    live.store = store
    return live


def test_few_releases_stay_but_there_is_one_near_every_age(live):
    for now in range(0, 20 * DAY, 3 * HOUR):
        live(now)
    ages = [now - each.clock for each in live.store.entries()]
    assert len(ages) < 15 and max(ages) <= 14 * DAY
    for wanted in (3 * HOUR, 12 * HOUR, DAY, 3 * DAY):
        assert any(wanted <= age <= 4 * wanted for age in ages)


def test_what_an_operator_may_want_outlives_its_neighbours(live):
    names = [live(n * MINUTE, "delta" if n % 4 else "full") for n in range(8)]
    live.store.point("pinned", names[6])
    end_of_replay = live(8 * MINUTE, last=True)
    live(9 * MINUTE)
    last_good, held = live(10 * MINUTE, "delta"), live(11 * MINUTE, None)
    later = [live(n * MINUTE, "delta" if n % 4 else "full") for n in range(12, 100)]
    kept = live.store.names()
    assert held in kept and not {names[1], names[7], later[1]} & set(kept)
    for name in (names[6], end_of_replay, last_good, *later[-8:]):
        assert live.store.chain(name)[0].size("full")
