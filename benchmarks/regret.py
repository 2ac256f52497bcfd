"""The regret of every policy in a closed loop with simulated users, beside random and greedy.

    python -m benchmarks.regret --svg docs/regret.svg

Regret is the clicks that are expected to be lost, against showing each user their best arm.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from nearline.simulator import Shop
from nearline.simulator.loop import play
from trainers.exploration.policies import POLICIES
from trainers.settings import BanditSettings

WORLDS = {
    "new items, quiet shop": ("new_item", Shop(users=400, items=400, days=7)),
    "new items, busy shop": ("new_item", Shop(users=2500, items=400, days=4)),
    "new users": ("new_user", Shop(users=500, items=400, days=7, visits_per_day=6)),
}
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#777777")
POINTS = 28
PANEL, TOP, BOTTOM, LEFT, WIDE = 290, 50, 220, 55, 220


def curve(kind: str, shop: Shop, policy: str) -> tuple[np.ndarray, int]:
    """Cumulative regret at even steps of time, and the number of picks."""
    days = list(play(shop, kind, BanditSettings(policy=policy)))
    ts, regret = (np.concatenate([getattr(day, n) for day in days]) for n in ("ts", "regret"))
    span = 1000 * shop.midnight(0), 1000 * shop.midnight(shop.days)
    steps, _ = np.histogram(ts, POINTS, span, weights=regret)
    return np.append(0, steps.cumsum()), len(ts)


def drawing(curves: dict[str, dict[str, np.ndarray]]) -> str:
    def text(x: float, y: float, words: object, anchor: str = "middle", fill: str = "#222") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{fill}">{words}</text>'

    def line(xs: np.ndarray, ys: np.ndarray, colour: str) -> str:
        points = " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{PANEL * len(curves)}" height="275" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>',
        text(LEFT, 18, "Clicks lost, cumulative (simulated)", "start"),
    ]
    for n, (world, policies) in enumerate(curves.items()):
        left, most = LEFT + n * PANEL, max(each[-1] for each in policies.values())
        right, days = left + WIDE, WORLDS[world][1].days
        parts += [
            line([left, left, right], [TOP, BOTTOM, BOTTOM], "#222"),
            text(left + WIDE / 2, TOP - 8, world),
            text(left - 5, TOP + 4, f"{most:,.0f}", "end"),
            text(left - 5, BOTTOM + 14, 0, "end"),
            text(right, BOTTOM + 14, f"{days} days", "end"),
        ]
        for colour, regret in zip(COLOURS, policies.values(), strict=True):
            heights = BOTTOM - (BOTTOM - TOP) * regret / most
            parts.append(line(np.linspace(left, right, POINTS + 1), heights, colour))
    for n, (colour, policy) in enumerate(zip(COLOURS, POLICIES, strict=True)):
        parts.append(text(90 + 138 * n, 262, f"&#9644; {policy}", fill=colour))
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--svg", type=Path, help="where to draw the mean curves")
    options, means = parser.parse_args(), {}
    for world, (kind, shop) in WORLDS.items():
        shops = [replace(shop, seed=seed) for seed in range(options.seeds)]
        runs = {policy: [curve(kind, each, policy) for each in shops] for policy in POLICIES}
        curves = {policy: np.array([each for each, _ in found]) for policy, found in runs.items()}
        picks = np.mean([count for _, count in runs["uniform"]])
        print(f"\n{world}: {picks:,.0f} picks a run\n{'':20}  regret  of uniform's, and its error")
        for policy, each in curves.items():
            shares = each[:, -1] / curves["uniform"][:, -1]
            error = shares.std(ddof=1) / len(shares) ** 0.5
            print(f"{policy:20}{each[:, -1].mean():8,.0f}{shares.mean():8.1%}{error:8.1%}")
        means[world] = {policy: each.mean(axis=0) for policy, each in curves.items()}
    if options.svg:
        options.svg.write_text(drawing(means))


if __name__ == "__main__":
    main()
