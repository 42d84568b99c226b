"""Runs the alerts of two releases in one promtool, on the histories in alerts/.

A history gives `series` a value every 5 minutes, and says which alerts are `firing` `at` a time: all of them.
Its series belong to the release prod/spanscore unless they name another job.
"""

import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.helm.chart import CHART, render
from tests.helm.simulation import SIMULATED
from tests.helm.tools import output_of

RULES = CHART / "files" / "alerts.yaml"
HISTORIES = {
    history["name"]: history
    for path in sorted(Path(__file__).with_name("alerts").glob("*.yaml"))
    for history in YAML(typ="base").load(path)  # As text: 0x6 is seven zeros, not a hexadecimal number.
}


def rules_in(groups):
    return [rule for group in groups for rule in group["rules"]]


def shipped_rules():
    return rules_in(YAML(typ="safe").load(RULES)["groups"])


@pytest.fixture(scope="module")
def releases():
    rendered = [render(name=name, prometheusRule={"enabled": True}) for name in ("spanscore", "spanscore-b")]
    return [release.one("PrometheusRule")["spec"]["groups"] for release in rendered]


def test_prometheus_loads_the_file_as_it_is():
    output_of("promtool", "check", "rules", RULES)


def test_the_chart_changes_nothing_but_the_release(releases):
    for shipped, rendered in zip(shipped_rules(), rules_in(releases[0]), strict=True):
        expected = re.sub(r" # \w+", "", shipped["expr"])
        expected = expected.replace('job=~".*spanscore.*"', 'namespace="prod", job="spanscore"')
        assert rendered == shipped | {"expr": expected}


def test_every_series_in_a_rule_is_narrowed_to_the_release():
    for rule in shipped_rules():
        assert not re.findall(r'spanscore_[\w:]++(?!\{job=~"\.\*spanscore\.\*")', rule["expr"]), rule


def test_every_alert_fires_in_some_history():
    fired = {alert.partition("{")[0] for history in HISTORIES.values() for alert in history["firing"]}
    assert fired | set(SIMULATED) == {rule["alert"] for rule in shipped_rules() if "alert" in rule}


@pytest.mark.parametrize("name", HISTORIES)
def test_history(name, releases, tmp_path):
    history = HISTORIES[name]
    for number, groups in enumerate(releases):
        # promtool runs a group at the test's own interval, and wants each name once.
        renamed = [{"name": f"{number}.{group['name']}", "rules": group["rules"]} for group in groups]
        (tmp_path / f"rules-{number}.json").write_text(json.dumps({"groups": renamed}))
    series = {"up{}": "1x400", 'up{job="spanscore-b"}': "1x400"} | history["series"]
    firing = 'count without (alertstate, severity) (ALERTS{alertstate="firing"})'
    expected = [{"labels": _alert_labels(alert), "value": 1} for alert in history["firing"]]
    test = {
        "interval": "5m",
        "input_series": [{"series": _in_release(key), "values": values} for key, values in series.items()],
        "promql_expr_test": [{"expr": firing, "eval_time": history["at"], "exp_samples": expected}],
    }
    suite = {"rule_files": ["rules-*.json"], "evaluation_interval": "5m", "tests": [test]}
    (tmp_path / "test.json").write_text(json.dumps(suite))
    output_of("promtool", "test", "rules", tmp_path / "test.json")


def _in_release(series):
    job = "" if "job=" in series else 'job="spanscore", '
    return series.replace("{", f'{{namespace="prod", {job}', 1)


def _alert_labels(alert):
    name, _, labels = alert.partition("{")
    return _in_release(f'{{alertname="{name}", {labels}')
