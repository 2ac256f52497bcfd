"""One ranking: from a query, by way of the trainer's own inputs and model, to a slate."""

import numpy as np
import pyarrow as pa

from features.inputs import InputBuilder
from features.keyed import KeyedRows
from features.settings import STAGES
from features.users import TENURE
from nearline.config import Config
from nearline.following import NamedRelease
from nearline.serving.contract import Ranking
from nearline.serving.requests import Query, RequestReader
from nearline.serving.users import Users
from stream.columns import column
from stream.duration import to_datetime
from stream.events import IMPRESSION, field_column
from trainers.exploration.explorer import Explorer, Request


class Rankings:
    """All that follows from the config. It only reads the release and the users' state."""

    def __init__(self, config: Config, users: Users, seed: int | None) -> None:
        self.config, self.users = config, users
        self._reader = RequestReader(config)
        self._inputs = InputBuilder(config.feature_settings)
        self._weights = np.array(config.serving.weights(config.layout))
        self._random = np.random.default_rng(seed)
        category, fields = config.bandit_settings.category, config.layout.fields
        self._category = 2 + fields.categorical.index(category) if category else None

    def rank(self, request: object, release: NamedRelease) -> Ranking:
        query = self._reader.read(request)
        exposures = self.users.exposures(self._impressions(query, release))
        at, keys = column(exposures, "at"), column(exposures, "keys")
        items = release.items.read(at, keys[:, 1])
        stages = release.stages.stages_of(exposures)
        inputs = self._inputs.build(exposures, items, stages)
        p = release.models[query.model].score(inputs).astype(np.float64)
        scores = p @ self._weights[stages[0]]

        ts, tenure = int(at[0]), float(column(exposures, "activity")[0, TENURE])
        categories = None if self._category is None else keys[:, self._category]
        offer = Request(ts, int(keys[0, 0]), tenure, keys[:, 1], items["age"], categories, scores)
        explorer = Explorer(self.config.bandit_settings, release.posteriors, release.clock)
        order, propensities = explorer.rank(offer, self._random, query.explore)

        # An explored item ties with the best one below it, so that no sort by score undoes it.
        scores = np.maximum.accumulate(scores[order][::-1])[::-1]

        tasks = tuple(self.config.layout.tasks)
        columns = (each.tolist() for each in (order, scores, propensities, p[order]))
        ranking: Ranking = {
            "release": release.name,
            "model": query.model,
            "stage": STAGES[stages[0]],
            "ts": to_datetime(ts).isoformat().replace("+00:00", "Z"),
            "items": [
                {
                    "item_id": query.item_ids[index],
                    "score": score,
                    "propensity": propensity,
                    "p": dict(zip(tasks, chances, strict=True)),
                }
                for index, score, propensity, chances in zip(*columns, strict=True)
            ],
        }
        if query.ignored:
            ranking["ignored"] = query.ignored
        return ranking

    def warm_up(self, release: NamedRelease) -> None:
        """Compile or load every kernel. Numba types an array of one row differently."""
        fields, random = self.config.layout.fields, self._random
        self._random = np.random.default_rng(0)
        for model in self.config.models:
            for count, user in ((1, None), (1, "0"), (3, None), (3, "0")):
                items = [
                    {"item_id": f"warm-up {n}", **dict.fromkeys(fields.item + fields.numeric, n)}
                    for n in range(count)
                ]
                request = {"user_id": user, "model": model, "ts": "2000-01-01"}
                self.rank(request | {"items": items[: self.config.serving.max_items]}, release)
        self._random = random
        KeyedRows().rows(np.arange(1, 10_000))  # A table grows, as a delta may make it.

    def _impressions(self, query: Query, release: NamedRelease) -> pa.RecordBatch:
        count, schema = len(query.item_ids), self.config.layout.schema
        ts = max(self.users.clock, release.clock) if query.ts is None else query.ts
        given = {
            "ts": np.full(count, ts),
            "kind": np.full(count, IMPRESSION, np.int8),
            "user_id": [query.user_id] * count,
            "item_id": query.item_ids,
            **{field_column(name): values for name, values in query.fields.items()},
        }
        columns = [
            pa.array(given[name], kind) if name in given else pa.nulls(count, kind)
            for name, kind in zip(schema.names, schema.types, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema)
