"""Releases of a run that learns from a broker."""

import time

from nearline.releasing import rollback
from tests.nearline.live.stacks import eventually
from tests.nearline.live.test_time import QUICK, now
from tests.nearline.replays import event
from trainers.releases.store import Store


def test_a_live_trainer_releases_news_survives_a_kill_and_obeys_a_rollback(stack_with):
    stack = stack_with(**QUICK)
    store = Store(stack.run.path)

    def show(user, samples):
        stack.send([event("impression", now(), user)])
        return eventually(
            lambda: [each for each in store.entries() if each.samples == samples], "a release"
        )[-1]

    stack.start_roles(roles=("ingest", "features"))
    [trainer] = stack.start_roles(roles=("trainer",))
    first, second = show("ann", 1), show("bo", 2)
    assert second.size("delta") and not second.size("full")

    stack.await_count("samples", 2)
    before = store.entries()
    time.sleep(1)
    assert store.entries() == before

    assert rollback(stack.run.path, first.name, trainer=True).copy is None
    stack.await_count("alerts WHERE kind = 'rolled_back'", 1)
    eventually(lambda: first.name in store.entries()[-1].reason, "the rollback's release")
    trainer.kill()
    trainer.join()
    before = store.entries()
    stack.start_roles(roles=("trainer",))
    third = show("cy", 3)
    assert Store(stack.run.path).entries()[: len(before)] == before
    assert store.chain(third.name)[0].name > before[-1].name
    stack.await_count("samples", 3)
    assert stack.count("alerts WHERE kind = 'rolled_back'") == 1
