"""A replayed run's trainer, made to release as often as a live one does."""

from nearline.config import from_plain
from nearline.engine import Engine
from nearline.run import Run
from stream.duration import NEVER
from stream.logs.reader import LogReader
from stream.logs.sources import find_sources
from trainers.releases.store import Store


def released(folder, log, count):
    """Learns the log in `count` pieces, and yields the name of the release after each.

    It makes no checkpoint, so the users' state that a server sees stays as it was.
    """
    manifest = Run(folder).manifest()
    config = from_plain(manifest.config)
    sources, limits = find_sources([log], config.input, []), {"earliest": NEVER, "latest": -NEVER}
    engine = Engine(folder, config, manifest)
    engine.releaser.prompt = True
    with (
        LogReader(sources, config.input, config.layout, log.parent, **limits) as reader,
        engine.running(),
    ):
        [events] = reader.batches(reader.events)
        size = len(events) // count
        for piece in range(count):
            engine.take(events.slice(piece * size, size))
            engine.advance(score_all=True, learn_all=True)
            engine.releaser.offer(engine.trainer.clock, last=True)
            yield Store(folder).pointer("current")
