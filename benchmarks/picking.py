"""Picking one of 10,000 arms, beside MABWiser, and what exploration adds to a request.

    python -m benchmarks.picking

It needs the package `mabwiser`. Both sides learn from the same trials. `pick` is one pick from what
has been learned; ours also gives its propensity. `update` is the work between
picks when 100 more trials are in: `partial_fit`, or our update and then the slates' distribution.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
from mabwiser.mab import MAB, LearningPolicy

from nearline.config import from_plain
from stream.duration import DAY
from stream.hashing import hash_text
from trainers.bandits import Posteriors
from trainers.exploration.explorer import Explorer, Request
from trainers.settings import BanditSettings

ARMS, TRIALS, FRESH = 10_000, 200_000, 100
PEERS = {
    "thompson": LearningPolicy.ThompsonSampling(),
    "ucb": LearningPolicy.UCB1(alpha=0.2),
    "epsilon_greedy": LearningPolicy.EpsilonGreedy(epsilon=0.2),
}
FEATURES = from_plain({}).feature_settings
NAMES = pa.array(np.arange(ARMS)).cast(pa.string())
KEYS = hash_text(NAMES)


def seconds(call: Callable[[], object], budget: float = 1.0) -> float:
    """The mean of as many calls as fit the budget, after one to warm up."""
    call()
    began, calls = time.process_time(), 0
    while calls < 5 or time.process_time() - began < budget:
        call()
        calls += 1
    return (time.process_time() - began) / calls


def learn(posteriors: Posteriors, arms: np.ndarray, rewards: np.ndarray) -> None:
    held = {"keys": KEYS[arms, None].repeat(2, 1), "new_until": np.full((len(arms), 2), DAY)}
    samples = pa.record_batch({"item_id": NAMES.take(arms)})
    posteriors.update(np.zeros(len(arms), np.int64), rewards, arms >= 0, held, samples)


def request(count: int, new: int, random: np.random.Generator, new_user: bool = False) -> Request:
    ages = np.where(np.arange(count) < new, 0, 1e9)
    categories = random.integers(1, 21, count) if new_user else None
    return Request(0, 1, 0, KEYS[:count], ages, categories, random.random(count))


def compare(policy: str, arms: np.ndarray, rewards: np.ndarray) -> None:
    random, fresh = np.random.default_rng(0), (arms[:FRESH], rewards[:FRESH])
    peer = MAB(list(range(ARMS)), PEERS[policy])
    peer.fit(arms, rewards)
    # With no decay, epsilon and c are the peer's.
    settings = BanditSettings(policy=policy, item_share=1, user_share=0, depth=1, decay=1e12)
    posteriors, asked = Posteriors(settings, FEATURES), request(ARMS, ARMS, random)
    learn(posteriors, arms, rewards)
    explorer = Explorer(settings, posteriors, 0)

    def update() -> None:
        learn(posteriors, *fresh)
        explorer.slates(asked)

    picks = seconds(partial(explorer.slates(asked).draw, random, 1)), seconds(peer.predict, 3)
    updates = seconds(update), seconds(partial(peer.partial_fit, *fresh))
    for name, (ours, theirs) in {"pick": picks, "update": updates}.items():
        print(f"{policy:16}{name:8}{1e3 * ours:12.4f}{1e3 * theirs:13.4f}{theirs / ours:9.1f}")


def main() -> None:
    random = np.random.default_rng(0)
    arms = random.permutation(TRIALS) % ARMS
    rewards = (random.random(TRIALS) < random.beta(2, 18, ARMS)[arms]).astype(np.int64)
    print("policy          work     nearline ms  MABWiser ms  speed-up")
    for policy in PEERS:
        compare(policy, arms, rewards)

    posteriors = Posteriors(BanditSettings(), FEATURES)
    learn(posteriors, arms, rewards)
    explorer = Explorer(BanditSettings(), posteriors, 0)
    print("\nA request with default settings and nothing prepared\ncandidates    new  user      ms")
    for count, new, new_user in (200, 0, 0), (200, 20, 0), (200, 200, 1), (ARMS, ARMS, 0):
        taken = seconds(partial(explorer.rank, request(count, new, random, new_user), random))
        print(f"{count:10}{new:7}  {'new' if new_user else 'known':5}{1e3 * taken:7.3f}")


if __name__ == "__main__":
    main()
