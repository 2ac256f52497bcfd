"""An alert's row as the JSON that is posted."""

import hashlib
import html
import json
import re
from typing import Any

from stream.duration import to_datetime
from trainers.monitoring.alerts import Row

_LONGEST_TEXT = 2000
# After the first character of a mention, a channel, a scheme, a Markdown link or a domain's ending.
_MARKUP = re.compile(r"(?<=[@#~])(?=\S)|(?<=:)(?=[^\s\d])|(?<=\])(?=[(\[])|(?<=\w\.)(?=[^\W\d])")


def message(row: Row, run_name: str, run_id: str) -> dict[str, Any]:
    identity = json.dumps([run_id, *(row[name] for name in ("id", "state", "subject", "ts"))])
    return {
        "text": _inert(f"[{run_name}] {row['id']} {row['state']}: {row['detail']}"),
        "mrkdwn": False,
        "run": run_name,
        **{name: row[name] for name in ("id", "state", "kind", "subject", "detail")},
        **{name: to_datetime(row[name]).isoformat()[:-6] + "Z" for name in ("ts", "since")},
        "idempotency_key": hashlib.sha256(identity.encode()).hexdigest()[:32],
    }


def _inert(text: str) -> str:
    """One line in which a chat finds no mention and no link, since it may quote users' ids."""
    line = "".join(each if each.isprintable() else " " for each in text[:_LONGEST_TEXT])
    return html.escape(_MARKUP.sub("\N{ZERO WIDTH SPACE}", line), quote=False)
