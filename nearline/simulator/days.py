"""Runs the shop a day at a time. Only what is within the purchase window outlives its day."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nearline.simulator.behaviour import Chances, Responses, chances, respond
from nearline.simulator.items import Items
from nearline.simulator.organic import OrganicPurchases
from nearline.simulator.records import LOG, TRUE_STAGES, TRUTH, events, spell
from nearline.simulator.shop import Shop
from nearline.simulator.users import Users
from nearline.simulator.visits import show


@dataclass(frozen=True)
class Day:
    log: pa.Table
    truth: pa.Table
    stages: pa.Table


def run_days(shop: Shop) -> Iterator[Day]:
    # Separate streams: drift changes what users do, but not who comes or what they are shown.
    world, traffic, rng = np.random.default_rng(shop.seed).spawn(3)
    items = Items(shop.items, world)
    users = Users(shop.users, items.categories, world)
    organic = OrganicPurchases(shop.organic_share)
    pending = pa.table({})
    next_slate = 0
    for day in range(shop.days):
        shown = show(shop, day, users, items, traffic)
        p = chances(shop, day, users, items, shown)
        responses = respond(shop, items, shown, p, rng)
        ids = {
            "user_id": users.id[shown.user],
            "item_id": items.id[shown.item],
            "impression_id": next_slate + shown.slate,
        }
        next_slate += shown.slate.max(initial=-1) + 1
        truth = _truth(p, responses)
        buyer, bought, ts = organic.draw(
            users, items, shown, responses["click"], truth["p_purchase"], rng
        )
        today = _concat(
            *_arrivals(shop.midnight(day), users, items),
            events("impression", shown.ts, **ids, position=shown.position, page=shown.page),
            *[
                events(task, r.ts, **{name: ids[name][r.row] for name in ids}, value=r.value)
                for task, r in responses.items()
            ],
            events(
                "purchase",
                ts,
                user_id=users.id[buyer],
                item_id=items.id[bought],
                value=items.price[bought],
            ),
        )
        repeats = today.filter(rng.random(len(today)) < shop.repeat_share)
        log, pending = _split(_concat(pending, today, repeats), shop.midnight(day + 1))
        stages = {"day": np.full(shop.users, day), "user_id": users.id, "stage": users.stage}
        yield Day(
            spell(log, LOG),
            spell(pa.table({**ids, "ts": shown.ts, **truth}), TRUTH),
            spell(pa.table(stages), TRUE_STAGES),
        )
        users.advance()
        items.advance()


def _arrivals(midnight: int, users: Users, items: Items) -> Iterator[pa.Table]:
    new = users.arrived
    yield events(
        "user", np.full(len(new), midnight), user_id=users.id[new], segment=users.segment[new]
    )
    new = items.arrived
    yield events(
        "item",
        np.full(len(new), midnight),
        item_id=items.id[new],
        category=items.category[new],
        price=items.price[new],
    )


def _truth(p: Chances, responses: dict[str, Responses]) -> dict[str, np.ndarray]:
    columns = {"p_click_at_top": p.click_at_top}
    for task, chance in p.given_impression().items():
        label = np.zeros(len(chance), np.int8)
        label[responses[task].row] = responses[task].counts
        columns |= {f"p_{task}": chance, f"y_{task}": label}
    return columns


def _concat(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")


def _split(table: pa.Table, end: int) -> tuple[pa.Table, pa.Table]:
    """The events before `end` and the rest, each in order of time."""
    ts = table["ts"].to_numpy()
    order = np.argsort(ts, kind="stable")
    due = np.count_nonzero(ts < end)
    return table.take(order[:due]), table.take(order[due:])
