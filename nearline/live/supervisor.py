"""Running all the roles as child processes, and starting again those that die."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nearline.live.roles import ROLES, Role
from nearline.prometheus.roles import RESTARTS, Reports
from stream.errors import RunError

# A child's exit status when it has met an error that a new start would only meet again.
REFUSED = 3
# What a child says last if it has done its part of a drain. If it is refused, it says why.
DRAINED = "drained"
# One that fails by itself this often within this many seconds is given up on.
_MOST_FAILURES, _WITHIN = 3, 600
# Seconds that a role has to stop in, before the next is told to as well.
_HEAD_START = 3

log = logging.getLogger("nearline")


@dataclass
class _Child:
    role: Role
    worker: int
    task: dict[str, Any]
    reports: Reports | None
    failures: list[float] = field(default_factory=list)

    def start(self) -> None:
        pipe = None if self.reports is None else self._hear(self.reports)
        # A terminal sends Ctrl-C to all the processes. The children never get it, even as they
        # start, but are stopped from here.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nearline.live.child", "--role", self.role],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[pipe] if pipe else [],
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if pipe:
                os.close(pipe)
        assert self.process.stdin
        with suppress(BrokenPipeError):
            # The pipe stays open: the child ends when it closes, however this process has ended.
            self.process.stdin.write(json.dumps(self.task | {"reports_to": pipe}).encode() + b"\n")

    def _hear(self, reports: Reports) -> int:
        """A pipe for its metrics, which are shown for as long as it lives."""
        ours, theirs = os.pipe()

        def hear() -> None:
            with os.fdopen(ours) as lines, suppress(ValueError):
                for line in lines:
                    reports[self.role, self.worker] = json.loads(line)
            reports.pop((self.role, self.worker), None)

        threading.Thread(target=hear, daemon=True).start()
        return theirs

    def reap(self) -> str:
        """What it said."""
        self.process.wait()
        return self.process.communicate()[0].decode()

    def restart(self, status: int) -> None:
        if status not in (0, -signal.SIGKILL, -signal.SIGTERM):
            self.failures = [t for t in self.failures if t > time.monotonic() - _WITHIN]
            self.failures.append(time.monotonic())
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
        if len(self.failures) >= _MOST_FAILURES:
            raise RunError(f"the role {self.role} keeps failing, last {how}")
        log.warning("the role %s ended %s, and is started again", self.role, how)
        RESTARTS.labels(self.role).inc()
        self.start()


def supervise(
    roles: list[Role], task: dict[str, Any], stop: threading.Event, reports: Reports | None
) -> None:
    """Until `stop` is set, every child has drained, or one cannot go on.

    With `reports`, the children's metrics are kept there.
    """
    children: list[_Child] = []
    try:
        for role in roles:
            RESTARTS.labels(role)
            child = _Child(role, sum(each.role == role for each in children), task, reports)
            child.start()
            children.append(child)
        while children and not stop.wait(0.1):
            for child in list(children):
                status = child.process.poll()
                if status is None:
                    continue
                said = child.reap()
                if status == REFUSED:
                    raise RunError(said)
                if said == DRAINED:
                    children.remove(child)
                else:
                    child.restart(status)
    finally:
        _end(children)


def _end(children: list[_Child]) -> None:
    """Let them save, unless a second Ctrl-C comes."""
    running = [child for child in children if child.process.returncode is None]
    try:
        # In the order of the flow, so that a run that has caught up leaves nothing unread on its
        # own topics, which would not keep it for ever.
        for role in ROLES:
            playing = [child.process for child in running if child.role == role]
            for process in playing:
                process.terminate()
            with suppress(subprocess.TimeoutExpired):
                for process in playing:
                    process.wait(_HEAD_START)
        for child in running:
            child.process.wait()
    finally:
        for child in running:
            child.process.kill()
            child.reap()
