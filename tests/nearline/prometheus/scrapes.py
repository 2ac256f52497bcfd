"""What a scrape gives, what the example rules and the docs expect of it, and promtool's view."""

import re
import shutil
import subprocess
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.brokers import unavailable

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "prometheus"


def promtool(*arguments, given=None):
    if not (program := shutil.which("promtool")):
        unavailable("promtool is not on the PATH; Debian's package prometheus has it")
    done = subprocess.run([program, *arguments], input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(address, token=None, **headers):
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.get(f"http://{address}/metrics", headers=headers, trust_env=False, timeout=60)


def samples(text):
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


def total(text, name, **labels):
    """Of the series that have these labels. None if there are none."""
    found = [
        s.value for s in samples(text) if s.name == name and labels.items() <= s.labels.items()
    ]
    return sum(found) if found else None


def missing(text, serving):
    """The metrics that the rules or the docs name and the scrape lacks, of a server or of a run."""
    page = ROOT / "docs" / ("serving.md" if serving else "alerts.md")
    named = re.findall(
        r"nearline_[a-z]\w*", (EXAMPLES / "rules.yml").read_text() + page.read_text()
    )
    wanted = {name for name in named if name.startswith("nearline_serve_") == serving}
    assert len(wanted) > 5
    exported = {each.name for each in samples(text)}
    return wanted - exported - {name.removesuffix("_bucket") for name in exported}
