"""Setting a new reference for drift, whether or not the run is live."""

from contextlib import ExitStack
from pathlib import Path

from nearline.config import from_plain
from nearline.ownership import PLAN, own
from nearline.run import Run
from nearline.webhook.delivery import delivering
from stream.errors import RunError
from trainers.monitoring.drift.requests import ask_for_reset


def reset_reference(run: str | Path) -> bool:
    """Take the users as they now are for normal: resolve the alerts on them and on the models'
    decay, and fit the stages anew. Returns whether it is done, and not left for the trainer.
    """
    run = Path(run)
    Run(run).manifest()
    ask_for_reset(run)
    if (run / PLAN).exists():
        return False
    with ExitStack() as stack:
        try:
            stack.enter_context(own(run))
        except RunError:
            return False
        if (manifest := Run(run).manifest()).unfinished:
            return False
        # torch takes seconds to import, which a request should not wait for.
        from nearline.engine import Engine

        engine = Engine(run, config := from_plain(manifest.config), manifest)
        with delivering(run, config.alerts), engine.running():
            engine.advance()
            engine.checkpoint(last=True)
    return True
