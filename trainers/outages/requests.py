"""What operators ask of a run's trainer, in a file that only they write."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from stream.atomic import write_text
from stream.errors import ConfigError, RunError
from trainers.checkpoints import FORMAT, check_format
from trainers.outages.settings import Exclusion

FILE = "exclusions.json"


@dataclass
class Requests:
    format: int = FORMAT
    added: int = 0  # ever, so that no id is used twice
    exclude: dict[str, Exclusion] = field(default_factory=dict)
    dismissed: list[str] = field(default_factory=list)  # the ids of detected outages

    @classmethod
    def read(cls, run: Path) -> "Requests":
        try:
            stored = json.loads((run / FILE).read_text())
            check_format(run, stored["format"])
            exclude = {name: Exclusion(**each) for name, each in stored["exclude"].items()}
            return cls(FORMAT, int(stored["added"]), exclude, list(stored["dismissed"]))
        except FileNotFoundError:
            return cls()
        except (ValueError, LookupError, TypeError, AttributeError, ConfigError) as error:
            raise RunError(
                f"{run / FILE} cannot be read ({error!r}). Mend it, or move it away and add its "
                "ranges again with `nearline exclude`"
            ) from error

    def write(self, run: Path) -> None:
        write_text(run / FILE, json.dumps(asdict(self), indent=1))
