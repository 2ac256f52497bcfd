"""The feature job's join and counters as a Quix Streams app, for the simulated shop's events.

    python -m benchmarks.peers.quix BROKERS TOPIC STATE_DIR EVENTS

It reads EVENTS records from a topic that `fill` has filled, ends the waits as `--close-windows`
does, and prints its counts and CPU seconds as one line of JSON. It needs the `bench` extra.

Like the feature job, it drops repeats, holds impressions, sets labels by the rules of
docs/events.md, and keeps decayed counts at two half-lives for the user, and for the user with the
item, the category and the page. It emits an exposure with those counts for each impression, a
sample when the wait ends, and corrections. State is in RocksDB with a changelog, as two small
records: the user's, and the user and item's. An event reads and writes each at most once.

It has these advantages over nearline:

- Its input is one partition, keyed by user and in time order. So it has no repartition, no clock
  marks, no sorting, and no late events. It checks only the types of fields, and archives nothing.
- It is at-least-once, and its rows carry nothing by which to drop those sent twice.
- It keeps no user history, activity or lifecycle windows, and emits no summaries.
- Attributes and the queue of waiting impressions are only in memory, since Quix has no timers and
  no state across keys. A crash loses them.
- It prunes a record when it next uses it, but deletes none that has gone quiet. Quix's TTL would,
  at the cost of a quarter of the speed.
- All the rows that an event gives go out as one MessagePack message, uncompressed.
"""

import argparse
import gc
import json
import time
import uuid
from collections import deque
from pathlib import Path
from struct import Struct as Packing
from typing import Any

import msgspec
from quixstreams import Application, State
from quixstreams.models import JSONDeserializer, JSONSerializer, TopicConfig

# The simulated shop's config and nearline's defaults, in milliseconds.
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
LATENESS, WAIT, HOLD, EXPIRY = 5000, 10 * MINUTE, 3 * DAY, 30 * DAY
SHORT_LIFE, LONG_LIFE = HOUR, 30 * DAY
# For each task: its column in the counts, window, parent's bit in the labels, and least value.
TASKS = {
    "click": (1, 10 * MINUTE, 0, None),
    "stay": (2, 10 * MINUTE, 1 << 1, 20.0),
    "cart": (3, 10 * MINUTE, 1 << 1, None),
    "purchase": (4, 3 * DAY, 1 << 1, None),
}
COLUMNS = 1 + len(TASKS)

# Seconds. A longer interval merges more of a user's writes into one message of the changelog.
COMMIT_INTERVAL = 30
PATIENCE = 30
ONE_PARTITION = TopicConfig(num_partitions=1, replication_factor=1)


class Event(msgspec.Struct, gc=False):
    type: str
    ts: int
    user_id: str | None = None
    item_id: str | None = None
    impression_id: str | None = None
    position: int | None = None
    page: str | None = None
    value: float | None = None
    segment: str | None = None
    category: str | None = None
    price: float | None = None


class Impression(msgspec.Struct, array_like=True, gc=False):
    id: str | None
    ts: int
    category: str
    page: str
    labels: int = 0


class User(msgspec.Struct, array_like=True, gc=False):
    # The user's own counter, and one for each category and page. Those not used stay packed.
    counters: dict[str, bytes] = {}
    # What the lateness still hides from the counters: time, column, category and page.
    unseen: list[tuple[int, int, str, str]] = []


class Pair(msgspec.Struct, array_like=True, gc=False):
    """A user and an item."""

    counter: bytes | None = None
    unseen: list[tuple[int, int]] = []
    held: list[Impression] = []
    # Label events, to tell repeats: time, column, impression id and value.
    seen: list[tuple[int, int, str | None, float | None]] = []


# A counter is its last event's time, and the columns at each half-life.
_COUNTER = Packing(f"q{2 * COLUMNS}f")
_NOTHING = (None, *[0.0] * (2 * COLUMNS))
_encode = msgspec.msgpack.Encoder().encode
_decode_user = msgspec.msgpack.Decoder(User).decode
_decode_pair = msgspec.msgpack.Decoder(Pair).decode


def read(counter: bytes | None, now: int) -> tuple[Any, ...]:
    """The time since the counter's last event, and then its counts as they are `now`."""
    if counter is None:
        return _NOTHING
    # Spelled out, since a loop is slower.
    last, a, b, c, d, e, f, g, h, i, j = _COUNTER.unpack(counter)
    idle = now - last
    if idle > EXPIRY:
        return _NOTHING
    x, y = 0.5 ** (idle / SHORT_LIFE), 0.5 ** (idle / LONG_LIFE)
    return idle, a * x, b * x, c * x, d * x, e * x, f * y, g * y, h * y, i * y, j * y


def add(counter: bytes | None, now: int, column: int) -> bytes:
    values = list(read(counter, now))
    values[0] = now
    values[1 + column] += 1
    values[1 + COLUMNS + column] += 1
    return _COUNTER.pack(*values)


class Job:
    def __init__(self, app: Application, events: int) -> None:
        self._app, self._wanted = app, events
        self._segments: dict[str | None, str | None] = {}
        self._items: dict[str | None, tuple[str | None, float | None]] = {}
        self._waiting: deque[tuple[int, tuple[str | None, ...]]] = deque()
        self._labels_in_wait: dict[tuple[str | None, ...], int] = {}
        self.cpu_at_first_record = 0.0
        self.events = self.impressions = self.samples = self.corrections = self.repeats = 0
        self.labels = dict.fromkeys(TASKS, 0)

    def process(self, event: Event, state: State) -> list[tuple[Any, ...]]:
        """The rows that the event gives."""
        if not self.events:
            self.cpu_at_first_record = time.process_time()
        self.events += 1
        rows: list[tuple[Any, ...]] = []
        if self._waiting and self._waiting[0][0] < event.ts:
            self._end_waits(event.ts, rows)
        if event.type == "impression":
            self._impression(event, state, rows)
        elif event.type == "user":
            self._segments[event.user_id] = event.segment
        elif event.type == "item":
            self._items[event.item_id] = event.category, event.price
        else:
            self._label(event, state, rows)
        if self.events == self._wanted:
            self._end_waits(event.ts + HOLD, rows)
            self._app.stop()
        return rows

    def _end_waits(self, now: int, rows: list[tuple[Any, ...]]) -> None:
        while self._waiting and self._waiting[0][0] < now:
            _, ids = self._waiting.popleft()
            rows.append(("sample", ids, self._labels_in_wait.pop(ids, 0)))
            self.samples += 1

    def _impression(self, event: Event, state: State, rows: list[tuple[Any, ...]]) -> None:
        now, key = event.ts, f"i{event.item_id}".encode()
        pair = _pair(state, key, now)
        for held in pair.held:
            if held.id == event.impression_id and (held.id or held.ts == now):
                self.repeats += 1
                return
        self.impressions += 1
        category, price = self._items.get(event.item_id, (None, None))
        shown = Impression(event.impression_id, now, f"c{category}", f"p{event.page}")
        user = _user(state, now)
        counts = (
            read(user.counters.get(""), now),
            read(pair.counter, now),
            read(user.counters.get(shown.category), now),
            read(user.counters.get(shown.page), now),
        )
        ids = event.user_id, event.item_id, event.impression_id
        fields = event.position, self._segments.get(event.user_id), category, event.page, price
        rows.append(("exposure", ids, now, fields, counts))
        self._waiting.append((now + WAIT + LATENESS, ids))
        pair.held.append(shown)
        _count(state, user, pair, shown, now, 0)
        state.set_bytes(key, _encode(pair))

    def _label(self, event: Event, state: State, rows: list[tuple[Any, ...]]) -> None:
        now, key = event.ts, f"i{event.item_id}".encode()
        column, window, parent, least = TASKS[event.type]
        pair = _pair(state, key, now)
        identity = now, column, event.impression_id, event.value
        if identity in pair.seen:
            self.repeats += 1
            return
        pair.seen.append(identity)
        for shown in reversed(pair.held):
            named = event.impression_id
            if shown.id == named if named else shown.labels & parent == parent:
                if (
                    now - shown.ts <= window
                    and shown.labels & (parent | 1 << column) == parent
                    and (least is None or (event.value is not None and event.value >= least))
                ):
                    shown.labels |= 1 << column
                    self.labels[event.type] += 1
                    _count(state, _user(state, now), pair, shown, now, column)
                    ids = event.user_id, event.item_id, shown.id
                    if now - shown.ts <= WAIT:
                        self._labels_in_wait[ids] = shown.labels
                    else:
                        rows.append(("correction", ids, now, 1 << column))
                        self.corrections += 1
                break
        state.set_bytes(key, _encode(pair))


def _user(state: State, now: int) -> User:
    stored = state.get_bytes(b"user")
    if stored is None:
        return User()
    user = _decode_user(stored)
    counters, unseen = user.counters, user.unseen
    while unseen and unseen[0][0] + LATENESS < now:
        then, column, category, page = unseen.pop(0)
        for name in ("", category, page):
            counters[name] = add(counters.get(name), then, column)
    return user


def _pair(state: State, key: bytes, now: int) -> Pair:
    stored = state.get_bytes(key)
    if stored is None:
        return Pair()
    pair = _decode_pair(stored)
    while pair.unseen and pair.unseen[0][0] + LATENESS < now:
        pair.counter = add(pair.counter, *pair.unseen.pop(0))
    while pair.held and pair.held[0].ts + HOLD < now:
        del pair.held[0]
    while pair.seen and pair.seen[0][0] + HOLD < now:
        del pair.seen[0]
    return pair


def _count(state: State, user: User, pair: Pair, shown: Impression, now: int, column: int) -> None:
    pair.unseen.append((now, column))
    user.unseen.append((now, column, shown.category, shown.page))
    state.set_bytes(b"user", _encode(user))


def fill(brokers: str, topic: str, log: Path) -> int:
    """Make `topic` from the shop's JSON Lines, as `run` needs it. Returns how many it holds."""
    app = Application(brokers, loglevel="WARNING", producer_extra_config={"linger.ms": 100})
    app.topic(topic, config=ONE_PARTITION)
    decode, events = msgspec.json.Decoder(Event).decode, 0
    with app.get_producer() as producer, log.open("rb") as lines:
        for line in lines:
            producer.produce(topic, line.rstrip(), decode(line).user_id or "")
            events += 1
    return events


def run(brokers: str, topic: str, state_dir: Path, events: int) -> dict[str, Any]:
    name = f"quix-{uuid.uuid4().hex[:8]}"
    app = Application(
        brokers,
        consumer_group=name,
        auto_offset_reset="earliest",
        commit_interval=COMMIT_INTERVAL,
        state_dir=state_dir,
        producer_extra_config={"linger.ms": 100, "queue.buffering.max.messages": 1_000_000},
        loglevel="WARNING",
        broker_availability_timeout=0,  # a check that costs time on every event
    )
    source = app.topic(
        topic,
        value_deserializer=JSONDeserializer(loads=msgspec.json.Decoder(Event).decode),
        config=ONE_PARTITION,
    )
    if source.broker_config.num_partitions != 1:
        raise SystemExit(f"{topic} must have one partition, as `fill` makes it")
    rows = app.topic(f"{name}-rows", value_serializer=JSONSerializer(_encode), config=ONE_PARTITION)
    job = Job(app, events)
    app.dataframe(source).apply(job.process, stateful=True).filter(bool).to_topic(rows)
    gc.freeze()
    app.run(timeout=PATIENCE, collect=False)
    cpu = time.process_time()
    if job.events < events:
        raise SystemExit(f"{topic} gave only {job.events} of {events} events")
    counts = ("events", "impressions", "samples", "corrections", "repeats", "labels")
    return {count: getattr(job, count) for count in counts} | {
        "output_topic": rows.name,
        "cpu_seconds": round(cpu, 3),
        "cpu_seconds_from_first_record": round(cpu - job.cpu_at_first_record, 3),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="The feature job as a Quix Streams app.")
    for argument, kind in {"brokers": str, "topic": str, "state_dir": Path, "events": int}.items():
        parser.add_argument(argument, type=kind, metavar=argument.upper())
    print(json.dumps(run(**vars(parser.parse_args()))))
