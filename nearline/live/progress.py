"""Ingest's progress in the run's folder: a file for each worker, so that none waits for another."""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from nearline.live.plan import Plan
from stream.atomic import write_text
from stream.clock import Progress, Silence

# Seconds after which a file is taken for a dead worker's, and deleted once it is merged.
_STALE = 60


class ProgressFiles:
    def __init__(self, run: Path, plan: Plan) -> None:
        self._folder = run / "live" / "ingest"
        self._own = self._folder / f"{uuid.uuid4().hex}.json"
        self._written = ""
        self.progress = Progress(floor=plan.clock, closed=plan.clock, latest=plan.latest)
        self._merge()

    def exchange(self) -> None:
        """Take in what the other workers have saved, and save the sum."""
        stale = self._merge()
        text = json.dumps(asdict(self.progress))
        if text != self._written or stale:
            self._folder.mkdir(exist_ok=True)
            write_text(self._own, text)
            self._written = text
        for path in stale:
            path.unlink(missing_ok=True)

    def _merge(self) -> list[Path]:
        stale = []
        for path in self._folder.glob("[!.]*.json"):
            with suppress(FileNotFoundError):
                if path != self._own:
                    if path.stat().st_mtime < time.time() - _STALE:
                        stale.append(path)
                    theirs = json.loads(path.read_text())
                    theirs["silence"] = Silence(*theirs["silence"])
                    self.progress.merge(Progress(**theirs))
        return stale
