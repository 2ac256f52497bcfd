import re

import pytest

from stream.errors import ConfigError
from tests.nearline.replays import config


@pytest.mark.parametrize(
    ("serving", "reason"),
    [
        ({"blend": {"clik": 1}}, "did you mean 'click'"),
        ({"stages": {"loyal": {"buy": 1}}}, "serving.stages.loyal: unknown name 'buy'"),
        ({"stages": {"loyl": {"click": 1}}}, "did you mean 'loyal'"),
        ({"blend": {"click": float("nan")}}, "a weight must be from"),
        ({"blend": {"click": 0}}, "must not be 0"),
        ({"max_items": 0}, "max_items must be from 1"),
    ],
)
def test_a_wrong_setting_is_named(serving, reason):
    with pytest.raises(ConfigError, match=re.escape(reason)):
        config(serving=serving)
