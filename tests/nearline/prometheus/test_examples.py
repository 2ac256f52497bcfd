import re
import shutil

from tests.nearline.prometheus.scrapes import EXAMPLES, promtool


def test_prometheus_takes_the_config_and_the_rules(tmp_path):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples")
    (folder / "token").write_text("a-throwaway-token")
    promtool("check", "config", folder / "prometheus.yml")
    promtool("check", "rules", folder / "rules.yml")


def test_each_rule_fires_for_its_trouble_and_none_for_a_healthy_run():
    promtool("test", "rules", EXAMPLES / "rules.test.yml")
    rules = re.findall(r"- alert: (\w+)", (EXAMPLES / "rules.yml").read_text())
    assert rules == re.findall(r'alertname="(\w+)"', (EXAMPLES / "rules.test.yml").read_text())
