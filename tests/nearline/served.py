"""What a server holds of its users, against what a replay's feature jobs would give impressions."""

import pyarrow as pa
import pyarrow.compute as pc

from features.job import FeatureJob
from nearline.config import from_plain
from stream.events import IMPRESSION
from stream.routing import route
from stream.state import read_state
from tests.features.runs import exactly
from trainers.checkpoints import Checkpoints


def candidates(records, user, ts, layout):
    items = [*sorted({each["item_id"] for each in records if each.get("item_id")})[:8], "unknown"]
    row = {"kind": IMPRESSION, "ts": ts, "user_id": user, "impression_id": "request"}
    rows = [row | {"item_id": item, "field.page": "home"} for item in items]
    return pa.RecordBatch.from_pylist(rows, layout.schema)


def assert_serves(users, replayed, records):
    """For all the users of the records, and for none, at the server's own clock."""
    manifest = replayed.manifest()
    settings, ts = from_plain(manifest.config).feature_settings, users.clock
    names = [*sorted({each["user_id"] for each in records if each.get("user_id")}), "new", None]
    requests = [candidates(records, name, ts, settings.layout) for name in names]
    served = [users.exposures(request) for request in requests]
    assert any(each["history"][0][0].as_py() for each in served)

    expected = []
    states = read_state(Checkpoints(replayed.path).folder(manifest.number))["jobs"]
    for state, part in zip(states, route(pa.concat_batches(requests), len(states)), strict=True):
        job = FeatureJob(settings)
        job.load_state_dict(state)
        job.push(part)
        exposures = job.advance(ts).exposures
        asked = exposures.filter(pc.equal(exposures["impression_id"], "request"))
        expected += exactly(asked.select(served[0].schema.names))
    given = [row for each in served for row in exactly(each)]
    assert len(given) == len(expected)
    assert list(set(given) - set(expected))[:1] == []


def update(users, wait=0.05):
    if apply := users.poll(wait):
        apply()
    return bool(apply)
