import subprocess
import sys

import pytest

from stream.duration import MINUTE, Duration
from stream.errors import ConfigError
from stream.events import EventLayout, Fields, Task
from stream.logs.mapping import InputMapping, Label, Slates

LAYOUT = EventLayout({"click": Task(Duration(MINUTE))}, Fields(numeric=("price",)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"userid": "u"}}, "input.columns.*did you mean 'user_id'"),
        ({"types": {"tap": "clik"}}, "input.types.*did you mean 'click'"),
        ({"labels": {"clicks": "c"}}, "input.labels.*did you mean 'click'"),
        ({"slates": Slates(per_item=("prices",))}, "per_item.*did you mean 'price'"),
        ({"exposure": "click"}, r"both the exposure and a task.*write \[tasks\] without it"),
        ({"max_rejected": 50}, "from 0 to 1"),
        ({"encoding": "utf-9"}, "unknown encoding"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings, message):
    with pytest.raises(ConfigError, match=message):
        InputMapping(**settings).check(LAYOUT)


def test_a_label_has_one_source_of_time():
    with pytest.raises(ConfigError, match="not both"):
        Label("c", time="t", delay="d")


def test_the_mapping_needs_no_duckdb():
    code = "import sys, stream.logs.mapping; sys.exit('duckdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
