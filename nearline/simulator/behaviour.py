"""How users respond to impressions: the true probabilities, and the labels drawn from them."""

from dataclasses import dataclass

import numpy as np

from nearline.simulator.items import Items
from nearline.simulator.shop import DAY_MS, HOUR_MS, SECOND_MS, Shop
from nearline.simulator.users import DRIFT_SEGMENT, SEGMENTS, Users
from nearline.simulator.visits import Impressions

TASKS = ("click", "stay", "cart", "purchase")
STAY_SECONDS = 20
WAIT_MINUTES = 10
PURCHASE_WINDOW_DAYS = 3

# Logits for new, wander, stick and loyal users. Each stage passes one more of the tests that
# define stages: click, then stay, then purchase. Dormant users see nothing.
_CLICK = np.array([-3.05, -1.85, -1.75, -1.65])
_STAY = np.array([-0.6, -1.0, 0.8, 1.0])
_CART = np.array([-2.4, -2.4, -2.1, -0.9])
_PURCHASE = np.array([-4.2, -4.2, -4.0, -2.5])
_CART_LIFT = 2.2
_KEENEST_HOUR = 20
_PAGE_CLICK = np.array([-0.15, -0.1, 0.3])


@dataclass(frozen=True)
class Chances:
    """Per impression: the chance of a click, and of what follows given a click."""

    click: np.ndarray
    click_at_top: np.ndarray
    stay: np.ndarray
    cart: np.ndarray
    purchase_with_cart: np.ndarray
    purchase_without_cart: np.ndarray

    def given_impression(self) -> dict[str, np.ndarray]:
        buy = self.cart * self.purchase_with_cart + (1 - self.cart) * self.purchase_without_cart
        given_click = (1, self.stay, self.cart, buy)
        return {task: self.click * p for task, p in zip(TASKS, given_click, strict=True)}


@dataclass(frozen=True)
class Responses:
    """The events of one type. `row` is the impression, and `counts` whether it sets the label."""

    row: np.ndarray
    ts: np.ndarray
    value: np.ndarray | None = None
    counts: np.ndarray | bool = True


def chances(shop: Shop, day: int, users: Users, items: Items, shown: Impressions) -> Chances:
    keenness = users.keenness
    if shop.drift_day is not None and day >= shop.drift_day:
        keenness = keenness - shop.drift_size * (users.segment == SEGMENTS.index(DRIFT_SEGMENT))
    stage = users.stage[shown.user]
    fit = users.taste[shown.user, items.category[shown.item]] + items.appeal[shown.item]
    worth = 0.3 * fit - 0.5 * items.dearness[shown.item]
    click = _CLICK[stage] + keenness[shown.user] + fit + _PAGE_CLICK[shown.page]
    if shop.click_cycle:
        is_weekend = shop.date_of(day).weekday() >= 5
        evening = np.cos(2 * np.pi * (shown.ts / DAY_MS - _KEENEST_HOUR / 24))
        click = click + shop.click_cycle * (is_weekend + evening)
    return Chances(
        click=_sigmoid(click - shop.position_effect * np.log(shown.position)),
        click_at_top=_sigmoid(click),
        stay=_sigmoid(_STAY[stage] + 0.5 * fit),
        cart=_sigmoid(_CART[stage] + worth),
        purchase_with_cart=_sigmoid(_PURCHASE[stage] + worth + _CART_LIFT),
        purchase_without_cart=_sigmoid(_PURCHASE[stage] + worth),
    )


def respond(
    shop: Shop, items: Items, shown: Impressions, p: Chances, rng: np.random.Generator
) -> dict[str, Responses]:
    """Draw each task's events. All fall inside their windows, which keeps `p` exact."""
    row = np.flatnonzero(rng.random(len(shown.ts)) < p.click)
    count = len(row)
    clicked_at = shown.ts[row] + rng.integers(SECOND_MS, 30 * SECOND_MS, count)

    stays = rng.random(count) < p.stay[row]
    long = np.minimum(STAY_SECONDS + rng.exponential(60, count), (WAIT_MINUTES - 1) * 60)
    seconds = np.where(stays, long, rng.uniform(1, STAY_SECONDS - 0.1, count)).round(1)
    left_at = clicked_at + (seconds * SECOND_MS).astype(np.int64)

    carts = rng.random(count) < p.cart[row]
    decided_at = rng.integers(clicked_at + 1, left_at)

    buys = rng.random(count) < np.where(
        carts, p.purchase_with_cart[row], p.purchase_without_cart[row]
    )
    time_left = shown.ts[row] + PURCHASE_WINDOW_DAYS * DAY_MS - decided_at
    bought_at = decided_at + _delay(shop.purchase_delay_hours * HOUR_MS, time_left, rng)
    return {
        "click": Responses(row, clicked_at),
        "stay": Responses(row, left_at, seconds, counts=stays),
        "cart": Responses(row[carts], decided_at[carts]),
        "purchase": Responses(row[buys], bought_at[buys], items.price[shown.item[row[buys]]]),
    }


def _delay(mean: float, limit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Weibull delays of shape 1/2 (some at once, most hours later), drawn below `limit`."""
    scale = mean / 2
    below_limit = -np.expm1(-np.sqrt(limit / scale))
    return (scale * np.log1p(-below_limit * rng.random(len(limit))) ** 2).astype(np.int64)


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit))
