"""Reading the users topic for a server, which has to outlast any trouble with Kafka."""

import threading
import time
from collections import deque
from contextlib import ExitStack
from itertools import repeat

from features.news import News
from nearline.live.plan import Plan
from stream.kafka.access import Access
from stream.kafka.cluster import FIRST, Cluster
from stream.kafka.reader import LostOffsets, Reader
from stream.packing import unpack

# Messages that are handed over at once. Requests wait while they are applied.
_MOST = 8
# Seconds of silence after which the broker is asked, since a consumer does not tell of an outage.
_SILENCE = 2


class Follower:
    """Belongs to no group, so any number may follow. It connects when it is first read."""

    def __init__(
        self, plan: Plan, access: Access, offsets: list[int], stop: threading.Event
    ) -> None:
        self._topic, self._id = plan.users, plan.own[plan.users]
        self._access, self._stop = access, stop
        self.offsets = offsets  # for each shard, of the next message to be handed over
        self._clients = ExitStack()
        self._connected: tuple[Cluster, Reader] | None = None
        self._fetched: deque[tuple[int, int, bytes | None]] = deque()
        self._heard, self._skips = 0.0, False

    def read(self, seconds: float) -> list[tuple[int, int, News]]:
        """The next messages, each after its shard and offset.

        After an error it connects anew, and goes on past the offsets that it has reported lost.
        """
        try:
            if not self._fetched:
                self._fetch(seconds)
            taken = [self._fetched.popleft() for _ in range(min(_MOST, len(self._fetched)))]
            news = [(shard, at, News.of(*unpack(value))) for shard, at, value in taken]
        except BaseException as error:
            self._skips = isinstance(error, LostOffsets)
            self.close()
            raise
        for shard, offset, _ in taken:
            self.offsets[shard] = offset + 1
        return news

    def close(self) -> None:
        self._connected = None
        self._fetched.clear()
        self._clients.close()

    def _fetch(self, seconds: float) -> None:
        cluster, reader = self._connected = self._connected or self._connect()
        for (_, shard), stretch in reader.read(seconds).items():
            self._fetched += zip(repeat(shard), stretch.offsets, stretch.values, strict=False)
            self._heard = time.monotonic()
        if time.monotonic() > self._heard + _SILENCE:
            cluster.unchanged({self._topic: self._id})
            self._heard = time.monotonic()

    def _connect(self) -> tuple[Cluster, Reader]:
        cluster = self._clients.enter_context(Cluster(self._access, self._stop, patience=0))
        firsts = cluster.offsets(cluster.unchanged({self._topic: self._id}), FIRST)
        # What has left retention may have been repeats. If not, the rows' numbers show the gap.
        starts = {
            where: max(self.offsets[where.partition], first if self._skips else 0)
            for where, first in firsts.items()
        }
        return cluster, self._clients.enter_context(Reader(cluster, starts))
