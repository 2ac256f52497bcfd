"""The policies that can be evaluated, each as its probabilities for a log's impressions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nearline.config import Config
from nearline.ope.logged import Logged, joint_keys
from stream.duration import DAY, NEVER, Duration
from stream.errors import InputError
from trainers.bandits import Arms, Posteriors
from trainers.exploration.policies import POLICIES

_RELEASES = 200  # how often a bandit's posteriors move in the course of a log


class Target(NamedTuple):
    """A policy's whole distribution. Each row is in a situation, and each entry is the probability
    of an item in a situation. Items are indices among the log's, and -1 for any other.
    """

    situation: np.ndarray  # [rows]
    entry_situation: np.ndarray
    entry_item: np.ndarray
    entry_probability: np.ndarray

    def probability(self, item: np.ndarray) -> np.ndarray:
        """Of each row's item."""
        entries = joint_keys([self.entry_situation, self.entry_item])
        order, wanted = entries.argsort(), joint_keys([self.situation, item])
        found = order[np.minimum(entries[order].searchsorted(wanted), len(order) - 1)]
        return np.where(entries[found] == wanted, self.entry_probability[found], 0)

    def mean(self, of_item: np.ndarray) -> np.ndarray:
        """For each row, the mean over the policy's items of a value, whose last is for -1."""
        values = self.entry_probability * of_item[self.entry_item]
        return np.bincount(self.entry_situation, values)[self.situation]


def uniform(log: Logged, among: str) -> Target:
    offer, of_entry, item = _offers(log, among)
    return Target(offer, of_entry, item, 1 / np.bincount(of_entry)[of_entry])


def bandit(log: Logged, among: str, name: str, task: str, config: Config) -> Target:
    """One machine whose arms are the items, with the posteriors that the log had given by then."""
    settings, features = config.bandit_settings, config.feature_settings
    settings = replace(settings, reward=task, category=None, new_for=Duration(features.expiry))
    posteriors, policy = Posteriors(settings, features), POLICIES[name]
    keys, item = log.items
    known = log.ts + max(features.wait, config.tasks[task].window) + features.lateness
    labels = log.numbers("reward").astype(np.int64) << config.layout.kinds[task]
    final = np.flatnonzero(log.numbers("final"))

    def learn(rows: np.ndarray) -> None:
        held = {
            "keys": np.column_stack([keys[item[rows]]] * 2),
            "new_until": np.full((len(rows), 2), -NEVER),
        }
        samples = log.rows.select(["item_id"]).take(pa.array(rows))
        posteriors.update(known[rows], labels[rows], np.ones(len(rows), np.bool_), held, samples)

    offer, of_entry, offered = _offers(log, among)
    ends = of_entry.searchsorted(np.arange(offer.max() + 2))
    items: list[np.ndarray] = []
    situation, chances, learned = np.empty(len(log), np.int64), [], 0
    for rows in np.array_split(np.arange(len(log)), min(_RELEASES, len(log))):
        now = int(log.ts[rows[0]])
        due = int(known[final].searchsorted(now, "right"))
        learn(final[learned:due])
        arms, learned = posteriors.of_items(keys, now), due
        offers, index = np.unique(offer[rows], return_inverse=True)
        situation[rows] = len(items) + index
        for each in offers:
            on_offer = offered[ends[each] : ends[each + 1]]
            chance = policy(Arms(*(values[on_offer] for values in arms)), settings)
            items.append(on_offer[chance > 0])
            chances.append(chance[chance > 0])
    entries = np.repeat(np.arange(len(items)), [len(each) for each in items])
    return Target(situation, entries, np.concatenate(items), np.concatenate(chances))


def by_model(log: Logged) -> Target:
    """Each slate's own items in its own slots, in the order of the model's predictions."""
    _, item = log.items
    position = log.numbers("position")
    if len(np.unique(log.slates)) == len(log) or np.isnan(position).all():
        raise InputError(
            "the policy `model` puts each slate's items in the model's order, and this run has no "
            "slates: impressions with a `position` that share an `impression_id`"
        )
    slots = np.lexsort((position, log.slates))
    best = np.lexsort((item, -log.numbers("given"), log.slates))
    return Target(np.arange(len(log)), slots, item[best], np.ones(len(log)))


def _offers(log: Logged, among: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's offer, and in order, each offer beside each of its items."""
    keys, item = log.items
    scope = log.slates if among == "slate" else log.ts // DAY * (among == "day")
    offer = np.unique(scope, return_inverse=True)[1]
    return offer, *np.divmod(np.unique(offer * len(keys) + item), len(keys))
