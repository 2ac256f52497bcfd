"""A streaming near-line pipeline for recommenders. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearline.config import Config as Config
    from nearline.config import load_config as load_config
    from nearline.drift import Drift as Drift
    from nearline.drift import measure_drift as measure_drift
    from nearline.exclusions import exclude as exclude
    from nearline.exclusions import remove_exclusion as remove_exclusion
    from nearline.following import load_release as load_release
    from nearline.live.running import run_live as run_live
    from nearline.monitor.report import write_report as write_report
    from nearline.monitor.server import serve_dashboard as serve_dashboard
    from nearline.ope.evaluation import Evaluation as Evaluation
    from nearline.ope.evaluation import evaluate_policy as evaluate_policy
    from nearline.publishing import Published as Published
    from nearline.publishing import publish as publish
    from nearline.reference import reset_reference as reset_reference
    from nearline.releasing import list_releases as list_releases
    from nearline.releasing import rollback as rollback
    from nearline.releasing import unpin as unpin
    from nearline.replaying import Replay as Replay
    from nearline.replaying import replay as replay
    from nearline.run import Run as Run
    from nearline.serving.errors import NotReady as NotReady
    from nearline.serving.errors import RequestError as RequestError
    from nearline.serving.ranker import Ranker as Ranker
    from nearline.serving.server import serve as serve
    from nearline.simulator import Shop as Shop
    from nearline.simulator import simulate as simulate
    from nearline.summary import Summary as Summary
    from nearline.summary import summarise as summarise
    from stream.errors import NearlineError as NearlineError

# Imported on first use, so that `nearline --help` does not wait for Arrow, Numba and DuckDB.
_HOMES = {
    "nearline.config": ("Config", "load_config"),
    "nearline.drift": ("Drift", "measure_drift"),
    "nearline.exclusions": ("exclude", "remove_exclusion"),
    "nearline.following": ("load_release",),
    "nearline.live.running": ("run_live",),
    "nearline.monitor.report": ("write_report",),
    "nearline.monitor.server": ("serve_dashboard",),
    "nearline.ope.evaluation": ("Evaluation", "evaluate_policy"),
    "nearline.publishing": ("Published", "publish"),
    "nearline.reference": ("reset_reference",),
    "nearline.releasing": ("list_releases", "rollback", "unpin"),
    "nearline.replaying": ("Replay", "replay"),
    "nearline.run": ("Run",),
    "nearline.serving.errors": ("NotReady", "RequestError"),
    "nearline.serving.ranker": ("Ranker",),
    "nearline.serving.server": ("serve",),
    "nearline.simulator": ("Shop", "simulate"),
    "nearline.summary": ("Summary", "summarise"),
    "stream.errors": ("NearlineError",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'nearline' has no attribute {name!r}")
