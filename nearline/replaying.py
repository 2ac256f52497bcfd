"""Learning from log files: which are new, where to resume, and when to save."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from nearline.cadence import Cadence
from nearline.config import Config, ConfigLike, as_config, check_changes, from_plain, to_plain
from nearline.ownership import OUR_FOLDERS, PLAN, own
from nearline.run import Run
from nearline.stopping import stop_requests
from nearline.webhook.delivery import delivering
from stream.duration import HOUR, NEVER, wall_time
from stream.errors import InputError, RunError
from stream.events import UNDATED
from stream.logs.reader import LogReader
from stream.logs.sources import Source, find_sources
from trainers.checkpoints import Checkpoints, Manifest

if TYPE_CHECKING:
    from nearline.engine import Engine

# Called with the events taken so far, and all that there are.
Progress = Callable[[int, int], None]

# A batch is small enough for Ctrl-C and the progress bar, and large enough to be worth its calls.
_SMALLEST_BATCH, _LARGEST_BATCH, _BATCHES = 4096, 131_072, 40
_STOPPED = "stopped and saved; the same command resumes"


@dataclass(frozen=True)
class Replay:
    run: Run
    learned: list[Path]
    skipped: list[Path]  # logs whose content the run had already learned


def replay(
    logs: str | Path | Sequence[str | Path],
    out: str | Path,
    config: ConfigLike | None = None,
    *,
    close_windows: bool = False,
    progress: Progress | None = None,
) -> Replay:
    """Learn from logs into the run folder `out`. Called again, it resumes or continues.

    With no `config`, an existing run keeps its own and a new one takes the defaults. Ctrl-C and
    SIGTERM save the run and then raise KeyboardInterrupt.
    """
    out, patterns = Path(out), [logs] if isinstance(logs, str | Path) else logs
    given = as_config(config)
    with own(out) as scratch:
        if (out / PLAN).exists():
            raise RunError(
                f"{out} learns from Kafka, and takes no more files. Send them with `nearline "
                f"publish`, or replay them and {out / 'lake' / 'events'} into a new folder"
            )
        manifest = Checkpoints(out).latest() or Manifest(to_plain(given or Config()))
        stored = from_plain(manifest.config)
        settings = given or stored
        check_changes(stored, settings, mid_replay=bool(manifest.unfinished))
        sources = find_sources(patterns, settings.input, [out / name for name in OUR_FOLDERS])
        tables = [source for source in sources if source.role != "log"]
        rounds, skipped = _plan([source for source in sources if source.role == "log"], manifest)
        replayer = _Replayer(out, settings, manifest, scratch, progress or (lambda *_: None))
        with delivering(out, settings.alerts):
            for each in rounds:
                replayer.learn(each + tables, close_windows and each is rounds[-1])
            if close_windows and not manifest.closed:
                replayer.close()
    learned = [source.path for each in rounds for source in each]
    return Replay(Run(out), learned, [source.path for source in skipped])


def end_waits(out: Path, config: Config, manifest: Manifest, scratch: Path) -> None:
    """End the waits of a replayed run that the caller owns."""
    _Replayer(out, config, manifest, scratch, lambda *_: None).close()


def _plan(logs: list[Source], manifest: Manifest) -> tuple[list[list[Source]], list[Source]]:
    """The groups of logs to learn, an unfinished one first, and the logs to skip."""
    resumed = [log for log in logs if log.digest in manifest.unfinished]
    given = {log.digest for log in resumed}
    if missing := [path for digest, path in manifest.unfinished.items() if digest not in given]:
        raise InputError(
            f"the run was stopped part of the way through {', '.join(missing)}. Give that again, "
            "unchanged, so that none of it is lost, or replay into a new folder"
        )
    new = [log for log in logs if log.digest not in manifest.read]
    skipped = [log for log in logs if log.digest in manifest.read and log.digest not in given]
    return [each for each in (resumed, new) if each], skipped


@dataclass(frozen=True)
class _Replayer:
    out: Path
    config: Config
    manifest: Manifest
    scratch: Path
    progress: Progress

    def learn(self, sources: list[Source], close: bool) -> None:
        manifest, config = self.manifest, self.config
        if not manifest.unfinished:
            # Kept in the checkpoint, so that a resumed replay rejects what the first try did.
            earliest = max(manifest.clock + 1 - config.feature_settings.hold, NEVER)
            manifest.limits = [earliest, wall_time() + HOUR]
            manifest.unfinished = {s.digest: str(s.path) for s in sources if s.role == "log"}
        earliest, latest = manifest.limits
        # Another table may write over what one set, so one that comes back is read again.
        tables = [each.digest for each in sources if each.role != "log"]
        for digest in set(manifest.tables).difference(tables):
            del manifest.read[digest]
        manifest.tables = tables
        sources = [replace(each, after=manifest.read.get(each.digest, NEVER)) for each in sources]
        with LogReader(
            sources, config.input, config.layout, self.scratch, earliest=earliest, latest=latest
        ) as reader:
            reader.check(need_impressions=not manifest.number)
            engine = self._engine()
            with stop_requests() as stop, engine.running():
                for records in reader.rejected():
                    engine.reject(records)
                self._mark(sources, UNDATED)
                self._take_all(reader, sources, engine, stop)
                manifest.unfinished = {}
                if close:
                    engine.close_windows()
                engine.checkpoint(last=True)
                if stop.is_set():
                    raise KeyboardInterrupt(_STOPPED)

    def close(self) -> None:
        engine = self._engine()
        with engine.running():
            engine.close_windows()
            engine.checkpoint(last=True)

    def _take_all(
        self, reader: LogReader, sources: list[Source], engine: "Engine", stop: threading.Event
    ) -> None:
        cadence, done = Cadence(), 0
        size = min(max(reader.events // _BATCHES, _SMALLEST_BATCH), _LARGEST_BATCH)
        self.progress(done, reader.events)
        for events in reader.batches(size):
            engine.take(events)
            self._mark(sources, events["ts"][-1].as_py())
            done += events.num_rows
            self.progress(done, reader.events)
            stopping = stop.is_set()
            if stopping or cadence.is_due(self.config.checkpoints.every):
                with cadence.saving():
                    engine.checkpoint()
            if stopping:
                raise KeyboardInterrupt(_STOPPED)

    def _mark(self, sources: list[Source], through: int) -> None:
        for source in sources:
            self.manifest.read[source.digest] = max(source.after, through)

    def _engine(self) -> "Engine":
        # torch takes seconds to import, which a refusal or a skipped log should not wait for.
        from nearline.engine import Engine

        return Engine(self.out, self.config, self.manifest)
