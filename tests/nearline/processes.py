"""Replays in processes of their own, which can be held at a batch or signalled at a file access."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

import nearline
from nearline.cli import main
from nearline.live.roles import ROLES

_PATIENCE = 300

# Children of one server share its imports, which take longer than a small replay does.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["nearline.engine", "nearline.live.running", *(f"nearline.live.{role}" for role in ROLES)]
)


@contextmanager
def _started(target, *arguments):
    process = CONTEXT.Process(target=target, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


@contextmanager
def held_replay(log, out, config, batches):
    """Yields the process as it starts on its last allowed batch, after which it stands still."""
    ours, theirs = CONTEXT.Pipe()
    with ours, _started(_replay, log, out, config, batches, theirs) as process:
        theirs.close()
        assert ours.poll(_PATIENCE)
        done, total = ours.recv()
        assert done < total
        yield process


def _replay(log, out, config, batches, pipe):
    taken = -1

    def progress(done, total):
        nonlocal taken
        taken += 1
        if taken == batches - 1:
            pipe.send((done, total))
        elif taken == batches:
            pipe.recv()

    nearline.replay(log, out, config, progress=progress)


def signalled_command(arguments, number, operation, name, times=1):
    """The exit code of a command that gets a signal just before an audited operation on a file."""
    with _started(_command, list(map(str, arguments)), number, operation, name, times) as process:
        process.join(_PATIENCE)
        return process.exitcode


def _command(arguments, number, operation, name, times):
    def watch(event, details):
        nonlocal times
        if event == operation and str(details[0]).endswith(name):
            times -= 1
            if times == 0:
                os.kill(os.getpid(), number)

    sys.addaudithook(watch)
    sys.exit(main(arguments))
