"""What can be checked of monitoring/ with no server."""

import re
import subprocess
from pathlib import Path

import yaml

from monitoring.grafana.__main__ import write_dashboards
from tests.monitoring.prometheus import MONITORING, ROOT, dashboards, promtool, rules

RULE_TESTS = Path(__file__).with_name("rules_test.yml")


def test_promtool_accepts_the_configuration_and_the_rules_pass_their_tests():
    promtool("check", "config", MONITORING / "prometheus.yml")
    promtool("test", "rules", RULE_TESTS)


def test_every_alert_fires_in_some_test():
    expected = str([test["promql_expr_test"] for test in yaml.safe_load(RULE_TESTS.read_text())["tests"]])
    assert set(re.findall(r'alertname="(\w+)"', expected)) == rules("alert").keys()


def test_every_alert_has_a_remedy_and_every_remedy_an_alert():
    sections = dict(re.findall(r"(?ms)^## (\w+)\n\n(.*?)(?=^## |\Z)", (ROOT / "docs/alerts.md").read_text()))
    assert sections.keys() == rules("alert").keys()
    for name, alert in rules("alert").items():
        meaning, remedy = sections[name].split("\n\n", 1)
        assert meaning.startswith(alert["labels"]["severity"].capitalize() + ". ") and remedy.strip()
        assert alert["annotations"]["remedy"] == f"docs/alerts.md#{name.lower()}"


def test_remedies_name_only_flags_that_exist(binary):
    named = set(re.findall(r"`(--[a-z-]+)", (ROOT / "docs/alerts.md").read_text()))
    roles = ("scheduler", "gateway", "worker")
    helps = [subprocess.check_output([binary, role, "--help"], text=True) for role in roles]
    assert named and named <= set(re.findall(r"--[a-z-]+", "".join(helps)))


def test_the_committed_dashboards_are_current(tmp_path):
    write_dashboards(tmp_path)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    committed = {path.name: path.read_text() for path in (MONITORING / "dashboards").iterdir()}
    assert committed == written, "run `python -m monitoring.grafana`"


def test_panels_lie_within_the_grid_and_apart():
    for dashboard in dashboards().values():
        cells = [
            (x, y)
            for place in (panel["gridPos"] for panel in dashboard["panels"])
            for x in range(place["x"], place["x"] + place["w"])
            for y in range(place["y"], place["y"] + place["h"])
        ]
        assert len(cells) == len(set(cells)) and max(cells)[0] == 23
