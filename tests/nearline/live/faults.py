"""Killing roles at random while a log arrives."""

import random
import time

from nearline.live.roles import ROLES
from tests.nearline.replays import assert_same

# No source falls idle while a test is busy, which would make the rest of the log late.
STEADY = {"time": {"idle": "1h"}, "checkpoints": {"every": "500ms"}}


def kill_at_random(stack, records, kills, seed, roles=(*ROLES, "features")):
    """The records arrive in as many parts as there are kills, so every role is at work."""
    rng = random.Random(seed)
    running = stack.start_roles(roles=roles)
    size = len(records) // kills + 1
    victims = []
    for turn in range(kills):
        victims = victims or rng.sample(range(len(roles)), len(roles))
        victim, before = victims.pop(), stack.count("events")
        part = records[turn * size : (turn + 1) * size]
        stack.send(part[: size // 2])
        # Half the time, let all recover first. Otherwise one may die as it starts.
        if rng.random() < 0.5:
            stack.await_count("events", before + 1)
        stack.send(part[size // 2 :])
        time.sleep(rng.random() * 0.5)
        assert running[victim].is_alive()
        running[victim].kill()
        running[victim].join()
        running[victim] = stack.start("--role", roles[victim])
    return running


def assert_counted_once(stack, running, records, expected):
    """Only the models differ, since a live trainer that has caught up ends its steps early."""
    stack.await_count("events", len(records))
    assert all(process.is_alive() for process in running)
    stack.stop(*running)
    run = stack.drain("--close-windows")
    assert_same(run, expected, but=("predictions", "counts"))
    assert stack.count("events") == stack.count("(SELECT DISTINCT * FROM events)") == len(records)
    scored = stack.count("(SELECT DISTINCT serial FROM predictions)")
    assert scored == stack.count("predictions") == stack.count("samples")
