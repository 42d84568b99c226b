"""The dashboard, the alerts and docs/monitoring.md, against a real Prometheus that scrapes the daemon."""

import json
import re
from dataclasses import dataclass

import pytest

from helm.dashboard.build import DASHBOARD, build
from tests.helm import traffic
from tests.helm.chart import CHART
from tests.helm.prometheus import Prometheus
from tests.helm.tools import REPOSITORY, tool
from tests.judges.teaching import student_file
from tests.support.daemon import Daemon, Project
from tests.support.provider import Provider
from tests.support.wait import wait_until

PAGE = (REPOSITORY / "docs" / "monitoring.md").read_text()
RULES = (CHART / "files" / "alerts.yaml").read_text()
BOARD = json.loads(DASHBOARD.read_text())
PANELS = {panel["title"]: panel for panel in BOARD["panels"] if panel["type"] != "row"}
CHOICES = {"namespace": "prod", "job": "spanscore", "task": ".*", "evaluator": ".*"}
CHOICES |= {"__rate_interval": "5m", "__range": "1h"}

pytestmark = pytest.mark.xdist_group("monitoring")


@dataclass
class Watched:
    project: Project
    daemon: Daemon
    prometheus: Prometheus

    def query(self, promql):
        return self.prometheus.query(re.sub(r"\$(\w+)", lambda found: CHOICES[found[1]], promql))

    def data_for(self, promql):
        """Sends traffic until the query has an answer."""

        def answer():
            return self.query(promql) or self.project.send(traffic.spans()).clear()

        return wait_until(answer)


@pytest.fixture(scope="module")
def watched(tmp_path_factory, broker):
    tool("prometheus")
    folder = tmp_path_factory.mktemp("monitoring")
    with Project(folder, broker) as project, Provider() as provider:
        for name, source in traffic.EVALUATORS.items():
            project.evaluator(name, source)
        (folder / "taught.student").write_bytes(student_file())
        project.configure(**traffic.SETTINGS, providers={"main": provider.settings()})
        daemon = project.start()
        with Prometheus(folder, daemon.url("metrics")) as prometheus:
            made = Watched(project, daemon, prometheus)
            made.data_for('rate(spanscore_score_count{task="moods"}[5m]) > 0')
            yield made


@pytest.fixture(scope="module")
def exported(watched):
    """Each metric's name and type, whether or not it has a series yet."""
    return dict(re.findall(r"^# TYPE (\w+) (\w+)", watched.daemon.get("/metrics")[1], re.MULTILINE))


def test_the_dashboard_is_built_from_its_rows():
    assert DASHBOARD.read_text() == build(), "run: python helm/dashboard/build.py"


@pytest.mark.parametrize("title", PANELS)
def test_each_query_returns_data_that_its_legend_tells_apart(watched, title):
    for target in PANELS[title]["targets"]:
        named = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
        series = [labels for labels, _ in watched.data_for(target["expr"])]
        assert set(named) <= {name for labels in series for name in labels}
        assert len({tuple(labels.get(name) for name in named) for labels in series}) == len(series)


def test_each_variable_has_choices(watched):
    for variable in BOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert all(label in labels for labels, _ in watched.data_for(series))


def test_the_means_are_the_scores_own(watched):
    [target] = PANELS["Mean score by group"]["targets"]
    means = {
        labels["group"]: mean for labels, mean in watched.query(target["expr"]) if labels["task"] == "moods"
    }
    assert means == pytest.approx({"old": 1, "new": -0.5})


def test_the_page_lists_every_metric_with_its_type(exported):
    assert dict(re.findall(r"^\| `(spanscore_\w+)` \| (\w+)", PAGE, re.MULTILINE)) == exported


@pytest.mark.parametrize("text", [PAGE, RULES, json.dumps(BOARD)], ids=["page", "rules", "dashboard"])
def test_every_metric_that_is_named_exists(exported, text):
    histograms = [name for name, kind in exported.items() if kind == "histogram"]
    parts = {f"{name}_{part}" for name in histograms for part in ("bucket", "count", "sum")}
    assert set(re.findall(r"(?<![:\w])spanscore_\w+", text)) - parts - exported.keys() == set()


def test_the_page_lists_every_alert():
    rows = set(re.findall(r"^\| `?([^|`]+)`? \|", PAGE, re.MULTILINE))
    assert set(re.findall(r"alert: (\w+)", RULES)) == set(re.findall(r"Spanscore[A-Z]\w+", PAGE)) <= rows
