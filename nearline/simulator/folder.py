"""Writes a simulation to a folder: the log, a config to replay it with, and the truth."""

from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from nearline.simulator.behaviour import PURCHASE_WINDOW_DAYS, STAY_SECONDS, WAIT_MINUTES
from nearline.simulator.days import run_days
from nearline.simulator.formats import FORMATS, is_labelled, table_writer
from nearline.simulator.records import LOG, TRUE_STAGES, TRUTH
from nearline.simulator.shop import Shop
from nearline.simulator.users import DRIFT_SEGMENT
from stream.errors import ConfigError, NearlineError

_CONFIG = f"""\
# Replays the simulated shop in this folder.

[tasks.click]
window = "{WAIT_MINUTES}m"

[tasks.stay]
window = "{WAIT_MINUTES}m"
after = "click"
min_value = {STAY_SECONDS}

[tasks.cart]
window = "{WAIT_MINUTES}m"
after = "click"

[tasks.purchase]
window = "{PURCHASE_WINDOW_DAYS}d"
after = "click"

[features]
user = ["segment"]
item = ["category"]
context = ["page"]
numeric = ["price"]
"""

_TITLE = "Simulated data, made by nearline. No user, item or event here is real.\n"
_README = """
{log}: the simulated log, sorted by ts (epoch milliseconds, UTC)
config.toml: the tasks and features to replay it with
truth/impressions.parquet: each impression's true probabilities (p_<task>) and labels (y_<task>)
truth/stages.parquet: each user's true stage on each day, counted from 0

Replay it: nearline replay {log} --config config.toml --out run

Drift, if drift_day is set, lowers the click logit of the segment "{segment}".

"""


@dataclass(frozen=True)
class Simulation:
    """The files of a simulation, and the number of records in its log."""

    log: Path
    config: Path
    truth: Path
    stages: Path
    events: int


def simulate(
    out: str | Path,
    shop: Shop = Shop(),  # noqa: B008 (frozen)
    format: Literal["parquet", "jsonl", "csv"] = "parquet",
) -> Simulation:
    """Write a simulated shop into the folder `out`, replacing only an earlier simulation."""
    if format not in FORMATS:
        raise ConfigError(f"format must be one of {', '.join(FORMATS)}, got {format!r}")
    out = Path(out)
    log, config, readme = out / f"events.{format}", out / "config.toml", out / "README.txt"
    truth, stages = out / "truth" / "impressions.parquet", out / "truth" / "stages.parquet"
    paths = (log, config, readme, truth, stages)
    try:
        for path in paths:
            _refuse_unless_simulated(path)
        truth.parent.mkdir(parents=True, exist_ok=True)
        # A file cut short may lack its label, and the next simulation would refuse to replace it.
        with TemporaryDirectory(prefix=".simulating-", dir=out) as name:
            draft = Path(name)
            events = _write_days(shop, draft / log.name, draft / truth.name, draft / stages.name)
            (draft / config.name).write_text(_CONFIG)
            (draft / readme.name).write_text(_readme(shop, log.name))
            for path in paths:
                (draft / path.name).replace(path)
    except OSError as error:
        raise NearlineError(f"cannot write a simulation to {out}: {error}") from error
    return Simulation(log, config, truth, stages, events)


def _write_days(shop: Shop, log: Path, truth: Path, stages: Path) -> int:
    events = 0
    with (
        table_writer(log, LOG) as write_log,
        table_writer(truth, TRUTH) as write_truth,
        table_writer(stages, TRUE_STAGES) as write_stages,
    ):
        for day in run_days(shop):
            write_log(day.log)
            write_truth(day.truth)
            write_stages(day.stages)
            events += len(day.log)
    return events


def _readme(shop: Shop, log: str) -> str:
    settings = "".join(f"{name} = {value}\n" for name, value in asdict(shop).items())
    return _TITLE + _README.format(log=log, segment=DRIFT_SEGMENT) + settings


def _refuse_unless_simulated(path: Path) -> None:
    if not path.exists():
        return
    if path.suffix == ".toml":
        # A config that was edited is somebody's work.
        simulated = path.read_text(errors="replace") == _CONFIG
    elif path.suffix == ".txt":
        simulated = path.read_text(errors="replace").startswith(_TITLE)
    else:
        simulated = is_labelled(path)
    if not simulated:
        raise NearlineError(
            f"{path} is not as a simulation left it, so it will not be overwritten: "
            "move it, or choose another folder"
        )
