"""One role under the supervisor, which gives the task on standard input."""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import cast

from nearline.cli.messages import log_to_stderr
from nearline.live.plan import Drain, Plan
from nearline.live.roles import Role, play
from nearline.live.supervisor import DRAINED, REFUSED
from nearline.prometheus.roles import own_report
from nearline.stopping import stop_requests
from stream.duration import SECOND
from stream.errors import NearlineError
from stream.kafka.access import Access
from stream.kafka.cluster import Cluster


def main(role: Role) -> int:
    task = json.loads(sys.stdin.readline() or sys.exit(1))
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    # What a user's decoder prints must not pass for an answer to the supervisor.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    log_to_stderr(role)
    if task["reports_to"]:
        threading.Thread(target=_report, args=(task["reports_to"],), daemon=True).start()
    sys.path[:] = task["path"]
    plan, drain = Plan(**task["plan"]), task["drain"] and Drain(**task["drain"])
    with answer, stop_requests() as stop:
        try:
            health = task["health_file"] and Path(task["health_file"])
            patience = plan.config.kafka.outage / SECOND
            with Cluster(Access.of(task["brokers"]), stop, health, patience) as cluster:
                play(role, Path(task["run"]), plan, cluster, drain)
        except (NearlineError, OSError) as error:
            answer.write(str(error))
            return REFUSED
        answer.write("" if stop.is_set() else DRAINED)
    return 0


def _report(pipe: int) -> None:
    """This process's metrics, as a line every second."""
    with suppress(BrokenPipeError), os.fdopen(pipe, "w") as lines:
        while True:
            print(json.dumps(own_report()), file=lines, flush=True)
            time.sleep(1)


def _end_with_supervisor() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(cast(Role, sys.argv[-1])))
