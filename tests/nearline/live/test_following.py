"""A server's copy of the users' state on a live run, against a replay of the same records."""

from contextlib import closing, suppress
from datetime import datetime

import httpx
import pytest

from nearline.live.plan import Plan
from nearline.serving.ranker import Ranker
from nearline.serving.users import Users
from stream.duration import to_datetime
from stream.kafka.local import HOST, free_port
from tests.nearline.live.stacks import eventually
from tests.nearline.replays import MINUTE, SECOND, START, event, rows
from tests.nearline.served import assert_serves, update

WORKERS = ("ingest", "features")
# With one partition that is never idle, the last record alone sets the clock.
STILL = {"partitions": [1], "time": {"idle": "1h"}}


def send(stack, records, start, end):
    """Sends some records, and returns one more that takes the clock past them."""
    tick = event("impression", records[end - 1]["ts"] - START + 6 * SECOND, "tick")
    assert end == len(records) or records[end]["ts"] > tick["ts"]
    stack.send([*records[start:end], tick])
    return tick


def pause_after(records, index):
    """The first place from `index` on where the log is silent for a minute."""
    times = [each["ts"] for each in records]
    return next(n for n in range(index, len(times)) if times[n] > times[n - 1] + MINUTE)


def follow(users, clock):
    def has_reached():
        while update(users):
            pass
        return all(mirror.now >= clock for mirror in users._mirrors) and not users.trouble

    eventually(has_reached, "the server has followed")
    assert users.clock == clock


def test_it_follows_from_a_replay_through_a_killed_worker_to_a_drain(
    stack_with, shop_records, learn
):
    stack, records = stack_with(**STILL), shop_records
    first, second, third = (pause_after(records, len(records) * n // 4) for n in (1, 2, 3))
    learn(records[:first], settings=stack.config, out=stack.run.path)
    with closing(Users(stack.run.path)) as users:
        ticks = [send(stack, records, first, second)]
        ingest, worker = stack.start_roles("--accept-gap", roles=WORKERS)
        follow(users, ticks[-1]["ts"] * 1000)
        assert_serves(users, learn(records[:second] + ticks, out="half"), records)

        # The next worker goes on from the replay's state, and tells it all again.
        worker.kill()
        ticks.append(send(stack, records, second, third))
        [worker] = stack.start_roles(roles=["features"])
        follow(users, ticks[-1]["ts"] * 1000)
        assert_serves(users, learn(records[second:third] + ticks[1:], out="half"), records)

        stack.stop(ingest, worker)
        stack.send(records[third:])
        stack.drain(roles=WORKERS)
        end, whole = (records[-1]["ts"] + 5 * SECOND) * 1000 + 1, learn(records[third:], out="half")
        follow(users, end)
        assert_serves(users, whole, records)

    # Another starts from the snapshots, and has no need of the broker.
    with closing(Users(stack.run.path, f"127.0.0.1:{free_port()}")) as other:
        assert other.clock == end
        assert_serves(other, whole, records)


def test_it_takes_the_snapshots_when_news_has_left_retention(stack_with, shop_records, learn):
    stack = stack_with(**STILL)
    stack.send(shop_records[:300])
    stack.drain(roles=WORKERS)
    plan = Plan.read(stack.run.path)
    assert plan.brokers == stack.address
    with closing(Users(stack.run.path)) as users:
        stack.send(shop_records[300:600])
        stack.drain(roles=WORKERS)
        for shard in range(stack.config.shards):
            stack.delete_records(plan.users, shard)
        follow(users, (shop_records[599]["ts"] + 5 * SECOND) * 1000 + 1)
        assert_serves(users, learn(shop_records[:600]), shop_records)


def test_a_server_outlasts_the_trainer_and_the_broker(stack_with, own_broker, shop_records, learn):
    stack, records = stack_with(own_broker.address, **STILL), shop_records
    first, second, third = (pause_after(records, index) for index in (600, 800, 1000))
    learn(records[:first], settings=stack.config, out=stack.run.path)
    items = sorted({each["item_id"] for each in records[:first] if each.get("item_id")})
    request = {"user_id": records[second - 1]["user_id"], "items": items, "explore": False}

    def serve():
        port = free_port()
        return stack.launch(["serve", stack.run.path, "--port", port]), port

    def rank(port):
        return httpx.post(f"http://{HOST}:{port}/rank", json=request, trust_env=False).json()

    def ranked_at(port, tick):
        def ranked():
            with suppress(httpx.ConnectError):
                reply = rank(port)
                return reply if datetime.fromisoformat(reply["ts"]) >= moment else None

        moment = to_datetime(tick["ts"] * 1000)
        return eventually(ranked, "the server has followed")

    server, port = serve()
    replayed = ranked_at(port, records[first - 1])
    tick = send(stack, records, first, second)
    trainer, *workers = stack.start_roles("--accept-gap", roles=["trainer", *WORKERS])
    ranked_at(port, tick)
    eventually(lambda: rank(port)["release"] != replayed["release"], "a live release is served")
    stack.stop(*workers)
    trainer.kill()
    own_broker.kill()
    eventually(lambda: "serves the users' state as it has it" in stack.output, "it tells of it")
    before = rank(port)
    assert before["items"] != replayed["items"]
    assert [rank(port) for _ in range(20)] == [before] * 20

    # One that starts during the outage gives the same answer.
    other, other_port = serve()
    assert ranked_at(other_port, tick) == before

    own_broker.start()
    tick = send(stack, records, second, third)
    ingest, worker = stack.start_roles(roles=WORKERS)
    # A reply's time is the furthest shard's, and the user's own may be a message behind.
    eventually(lambda: ranked_at(port, tick) == ranked_at(other_port, tick), "both agree")
    assert rank(port)["items"] != before["items"]
    assert "follows the users' state again" in stack.output
    stack.stop(server, other, ingest, worker)
    assert "Traceback" not in stack.output


def test_rank_gives_the_live_trainers_own_probabilities(stack_with):
    """The fields are on the impressions alone, and the requests bring none."""
    stack, log = stack_with(**STILL), []
    users, items = [f"u{n}" for n in range(4)], [f"i{n}" for n in range(5)]

    def shown(user, item, ts):
        fields = {"segment": user, "category": item, "price": items.index(item)}
        return {"type": "impression", "user_id": user, "item_id": item, "ts": ts} | fields

    for n in range(200):
        log.append(shown(users[n % 4], items[n % 5], START + n * MINUTE))
        log += [log[-1] | {"type": "click"}] * (n % 3 == 0)
    stack.send(log)
    stack.drain()
    ranker = Ranker(stack.run.path, follow=False)
    replies = {user: ranker.rank(user, items) for user in users}
    given = {(u, e["item_id"]): e["p"]["click"] for u in users for e in replies[u]["items"]}

    stack.send([shown(u, i, replies[u]["ts"]) | {"impression_id": "asked"} for u, i in given])
    query = "SELECT user_id, item_id, p_click FROM predictions WHERE impression_id = 'asked'"
    predicted = {(user, item): p for user, item, p in rows(stack.drain(), query)}
    assert len(set(given.values())) == 20
    assert given == pytest.approx(predicted, abs=1e-6, rel=0)
