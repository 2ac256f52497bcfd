"""An operator's request for a new reference, in a file that only they write."""

import json
from pathlib import Path

from stream.atomic import write_text
from stream.duration import wall_time
from stream.errors import RunError
from trainers.checkpoints import FORMAT, check_format

_FILE = "reference.json"


def ask_for_reset(run: Path) -> None:
    write_text(run / _FILE, json.dumps({"format": FORMAT, "asked": wall_time()}))


def last_asked(run: Path) -> int:
    """When a reset was last asked for, or 0."""
    try:
        stored = json.loads((run / _FILE).read_text())
        check_format(run, stored["format"])
        return int(stored["asked"])
    except FileNotFoundError:
        return 0
    except (ValueError, LookupError, TypeError) as error:
        raise RunError(f"{run / _FILE} cannot be read ({error!r}). Delete it") from error
