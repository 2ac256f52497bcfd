"""The parts of a live run, each of which is a process."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from nearline.live.plan import Drain, Plan
    from stream.kafka.cluster import Cluster

Role = Literal["ingest", "features", "trainer"]
ROLES: tuple[Role, ...] = get_args(Role)


def play(role: Role, run: Path, plan: "Plan", cluster: "Cluster", drain: "Drain | None") -> None:
    """Until the cluster's `stop` is set, or the drain is done."""
    from nearline.prometheus.roles import CONTACT

    CONTACT.labels(role).set_function(lambda: cluster.answered)
    # Only the trainer waits for torch's import, and only the others for Faust's.
    getattr(import_module(f"nearline.live.{role}"), role)(run, plan, cluster, drain)
