"""A thread that follows a run's checkpoints and posts their alerts, so training never waits."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from filelock import Timeout
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from nearline.parts import parts_of
from nearline.webhook.message import message
from nearline.webhook.outbox import Outbox, Outcome, lock
from nearline.webhook.receiver import THREAD, Receiver, Refusal, Unavailable
from stream.duration import HOUR
from trainers.checkpoints import Checkpoints
from trainers.monitoring.alerts import Row

# Seconds between looks for a new checkpoint, and that a command which was stopped or failed waits.
_LOOK, _BRIEFLY = 0.5, 2
# At most half of the usual `webhook_wait`, so that a receiver that is back is tried in that time.
_BACK_OFF = wait_exponential(multiplier=0.5, max=10)
_NAMED = 5

log = logging.getLogger("nearline")


class _Abandoned(Exception):
    pass


class Courier(threading.Thread):
    def __init__(self, run: Path, url: str) -> None:
        super().__init__(name=THREAD, daemon=True)
        self._run, self._receiver = run, Receiver(url)
        self._finishing, self._abandoned = threading.Event(), threading.Event()
        self._done: object = None  # what the checkpoint said when nothing more was due
        self._trouble = ""  # that the log has had

    def finish(self, patience: float, hurry: threading.Event) -> None:
        """Wait that many seconds for what is still due, but only briefly in a `hurry`."""
        self._finishing.set()
        try:
            for step in range(round(patience * 10)):
                self.join(0.1)
                if hurry.is_set() and step >= _BRIEFLY * 10:
                    break
        finally:
            self._abandoned.set()
            self._tell_undelivered()

    def run(self) -> None:
        while not self._abandoned.is_set():
            is_last = self._finishing.is_set()
            try:
                self._deliver()
                if is_last:
                    return
                self._finishing.wait(_LOOK)
            except (_Abandoned, Timeout):
                pass
            except Exception as error:
                self._complain(f"the webhook cannot use the run's folder ({error})")
                self._abandoned.wait(_LOOK)

    def _deliver(self) -> None:
        if not (manifest := Checkpoints(self._run).latest()):
            return
        # The clock counts too, since a correction falls due with time.
        seen = parts_of(manifest, "alerts"), manifest.clock // HOUR
        if seen == self._done:
            return
        with lock(self._run, _LOOK):
            outbox = Outbox.read(self._run) or Outbox(is_on=True)
            for row in outbox.due(self._run, manifest):
                # A crash between these two repeats this one row, under the same key.
                outbox.settle(row, self._post(row, outbox))
                outbox.write(self._run)
        self._done = seen

    def _post(self, row: Row, outbox: Outbox) -> Outcome:
        def failed(state: RetryCallState) -> None:
            outbox.counts["failed"] += 1
            outbox.write(self._run)
            self._complain(f"the webhook did not take an alert ({_cause(state)})")

        retrying = Retrying(
            retry=retry_if_exception_type(Unavailable),
            wait=lambda state: max(_BACK_OFF(state), _cause(state).wait),
            before_sleep=failed,
            sleep=self._pause,
        )
        self._pause(0)
        try:
            retrying(self._receiver.post, message(row, self._run.resolve().name, outbox.run_id))
        except Refusal as refusal:
            log.warning("the webhook refused %s for good (%s)", _told(row), refusal)
            return "refused"
        if self._trouble:
            log.info("the webhook takes alerts again")
            self._trouble = ""
        return "delivered"

    def _pause(self, seconds: float) -> None:
        if self._abandoned.wait(seconds):
            raise _Abandoned

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("%s, and is tried again", trouble)
            self._trouble = trouble

    def _tell_undelivered(self) -> None:
        # If the folder cannot be read, the log has that already.
        with suppress(Exception):
            outbox = Outbox.read(self._run) or Outbox()
            if due := outbox.due(self._run, Checkpoints(self._run).latest()):
                names = ", ".join(map(_told, due[:_NAMED])) + ", ..." * (len(due) > _NAMED)
                log.warning(
                    "alerts undelivered to the webhook: %d (%s). The next replay or run on %s "
                    "posts them",
                    *(len(due), names, self._run),
                )


def _cause(state: RetryCallState) -> Unavailable:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Unavailable)
    return error


def _told(row: Row) -> str:
    return f"{row['id']} {row['state']}"
