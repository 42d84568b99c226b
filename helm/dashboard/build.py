"""Builds the chart's Grafana dashboard from the rows in this folder: python helm/dashboard/build.py

Each NN-name.yaml is one row, with a `title` and its `panels`. A panel has the fields of `Panel`.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

ROWS = Path(__file__).parent
DASHBOARD = ROWS.parent / "spanscore" / "files" / "dashboard.json"

_RELEASE = 'namespace="$namespace", job="$job"'
_TASKS = f'{_RELEASE}, task=~"$task"'
_BINDINGS = f'{_TASKS}, evaluator=~"$evaluator"'
_MATCHERS = {
    "release": _RELEASE,
    "tasks": _TASKS,
    "bindings": _BINDINGS,
    "scores": f'{_BINDINGS}, measure="score"',
    "bad": f'{_BINDINGS}, measure="bad"',
}
_FORMULAS = {
    "mean": """
        sum by (LABELS) (increase(spanscore_weighted_positive_total{MATCHERS}[PERIOD])
            - increase(spanscore_weighted_negative_total{MATCHERS}[PERIOD]))
        / (sum by (LABELS) (increase(spanscore_weight_total{MATCHERS}[PERIOD])) > 0)""",
    "margin": """
        1.96 * sqrt(
            (avg by (LABELS) (spanscore_variance{MATCHERS})
                + clamp_min(sum by (LABELS) (spanscore_covariance{MATCHERS}), 0))
            * sum by (LABELS) (increase(spanscore_squared_weight_total{MATCHERS}[PERIOD])))
        / (sum by (LABELS) (increase(spanscore_weight_total{MATCHERS}[PERIOD])) > 0)""",
}
"""A query calls one as NAME(LABELS; MATCHERS; PERIOD)."""
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS = 24
_STEP = "1m"
"""Grafana makes $__rate_interval at least four steps, enough for any usual scrape interval."""
_LOOKS: dict[str, dict[str, Any]] = {
    "timeseries": {"legend": {"displayMode": "list", "placement": "bottom"}, "tooltip": {"mode": "multi"}},
    "stat": {"reduceOptions": {"calcs": ["lastNotNull"]}, "textMode": "value_and_name", "graphMode": "none"},
    "bargauge": {"reduceOptions": {"calcs": ["lastNotNull"]}, "orientation": "horizontal"},
}


@dataclass(frozen=True)
class Panel:
    title: str
    about: str
    queries: dict[str, str]
    """PromQL by its legend. It may name one of `_MATCHERS` after an @, and call `_FORMULAS`."""
    kind: str = "timeseries"
    """Or `stat` or `bargauge`, which show one moment."""
    unit: str = "short"
    width: int = 8
    """Of 24 columns."""
    height: int = 8
    red_from: float | None = None
    dashed: str | None = None
    """A regular expression for the legends whose lines are dashed."""


def build() -> str:
    dashboard = {
        "uid": "spanscore",
        "title": "spanscore",
        "tags": ["spanscore"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": _variables()},
        "panels": [{"id": number, **panel} for number, panel in enumerate(_laid_out(), 1)],
    }
    return json.dumps(dashboard, indent=1) + "\n"


def _variables() -> list[dict[str, Any]]:
    def choice(name: str, series: str) -> dict[str, Any]:
        query = f"label_values({series}, {name})"
        return {"name": name, "type": "query", "datasource": _SOURCE, "query": query, "refresh": 2, "sort": 1}

    several = {"multi": True, "includeAll": True, "allValue": ".*"}
    several |= {"current": {"text": "All", "value": "$__all"}}
    return [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        choice("namespace", "spanscore_build_info"),
        choice("job", 'spanscore_build_info{namespace="$namespace"}'),
        choice("task", f"spanscore_seen_total{{{_RELEASE}}}") | several,
        choice("evaluator", f"spanscore_seen_total{{{_TASKS}}}") | several,
    ]


def _laid_out() -> Iterator[dict[str, Any]]:
    bottom = 0
    for path in sorted(ROWS.glob("*.yaml")):
        row = YAML(typ="safe").load(path)
        place = {"x": 0, "y": bottom, "w": _COLUMNS, "h": 1}
        yield {"type": "row", "title": row["title"], "collapsed": False, "gridPos": place, "panels": []}
        left, top = 0, bottom + 1
        for panel in (Panel(**fields) for fields in row["panels"]):
            if left + panel.width > _COLUMNS:
                left, top = 0, bottom
            yield _drawn(panel) | {"gridPos": {"x": left, "y": top, "w": panel.width, "h": panel.height}}
            left, bottom = left + panel.width, max(bottom, top + panel.height)


def _drawn(panel: Panel) -> dict[str, Any]:
    over_time = panel.kind == "timeseries"
    return {
        "type": panel.kind,
        "title": panel.title,
        "description": panel.about,
        "datasource": _SOURCE,
        "options": _LOOKS[panel.kind],
        "fieldConfig": {"defaults": _field(panel), "overrides": _overrides(panel)},
        "targets": [
            {"refId": chr(ord("A") + index), "expr": _expanded(query), "legendFormat": legend}
            | {"range": over_time, "instant": not over_time, "interval": _STEP}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }


def _field(panel: Panel) -> dict[str, Any]:
    if panel.red_from is not None:
        steps = [{"color": "green", "value": None}, {"color": "red", "value": panel.red_from}]
        limits = {"mode": "absolute", "steps": steps}
        return {"unit": panel.unit, "color": {"mode": "thresholds"}, "thresholds": limits}
    field: dict[str, Any] = {"unit": panel.unit, "color": {"mode": "palette-classic"}}
    return field | ({"min": 0} if panel.kind == "bargauge" else {})


def _overrides(panel: Panel) -> list[dict[str, Any]]:
    style = {"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [6, 6]}}
    return (
        [{"matcher": {"id": "byRegexp", "options": panel.dashed}, "properties": [style]}]
        if panel.dashed
        else []
    )


def _expanded(query: str) -> str:
    def formula(call: re.Match[str]) -> str:
        return re.sub("LABELS|MATCHERS|PERIOD", lambda name: call[name[0]], _FORMULAS[call[1]].strip())

    query = re.sub(r"\b(mean|margin)\((?P<LABELS>.*?); (?P<MATCHERS>.*?); (?P<PERIOD>.*?)\)", formula, query)
    return re.sub(r"@(\w+)", lambda found: _MATCHERS[found[1]], " ".join(query.split()))


if __name__ == "__main__":
    DASHBOARD.write_text(build())
