"""The alerts on quality, in promtool, on simulated traffic whose sessions have turns that are alike."""

from dataclasses import replace

import pytest

from spanscore.tasks.quality import Quality
from spanscore_sandbox.results import Result
from tests.helm.simulation import SIMULATED, Task, Traffic, first_alerts

pytestmark = pytest.mark.xdist_group("quality alerts")

DROPPED, GROUP_WORSE = SIMULATED
CHANGE_AT = 18


def changing(share, then, quality=Quality(), replicas=1, **traffic):  # noqa: B008
    return Task([Traffic(share, then, CHANGE_AT, **{"turns": 1} | traffic)], quality, replicas)


def scoring(low, high, **labels):
    return Result(low, labels.get("of_low")), Result(high, labels.get("of_high"))


FIRING = {
    "ten_times_the_failures": (changing(0.99, 0.9, turns=5, replicas=2), 2),
    "slight_fall": (changing(0.93, 0.87), 2),
    "slight_fall_in_sessions": (changing(0.93, 0.87, turns=5, replicas=2), 6),
    "toxicity_rises": (changing(0.05, 0.2, Quality("lower", 0.3)), 1),
    "labels_alone": (changing(0.95, 0.8, results=scoring(None, None, of_low="fail", of_high="pass")), 1),
    "crosses_its_threshold": (changing(0.95, 0.8, Quality("higher", 0.8), results=scoring(0.79, 0.81)), 1),
    "falls_short_of_its_threshold": (changing(0.9, 0.5, results=scoring(3, 5), scores_an_hour=240), 1.5),
    "turns_negative": (changing(0.9, 0.3, Quality("higher", -9), results=scoring(-1, 0.5)), 1),
}
"""Each with the hours within which it fires."""
QUIET = {
    "toxicity_falls": changing(0.2, 0.05, Quality("lower", 0.3)),
    "quality_rises": changing(0.7, 0.9),
    "too_few": changing(0.9, 0.3, scores_an_hour=10),
    "certain_but_tiny": changing(0.9, 0.1, results=scoring(0.9, 0.91)),
    "only_always": Task([Traffic(0.9), Traffic(0.9, 0.0, CHANGE_AT, forced=True)]),
    "at_least_adds_a_small_bad_share": Task(
        [Traffic(0.9, turns=1, rate=0.01), Traffic(0.9, 0.3, CHANGE_AT, 600, turns=1, rate=1)]
    ),
}
STABLE, CANARY = Traffic(0.93, group="stable"), Traffic(0.8, group="canary", scores_an_hour=120)


@pytest.fixture(scope="module")
def fired(tmp_path_factory):
    tasks = {name: task for name, (task, _) in FIRING.items()} | QUIET
    tasks["release"] = Task([STABLE, CANARY, replace(STABLE, group="old", scores_an_hour=300)], replicas=2)
    return first_alerts(tasks, CHANGE_AT + 6, tmp_path_factory.mktemp("changes"))


@pytest.mark.parametrize("task", FIRING)
def test_a_worsening_fires(fired, task):
    assert CHANGE_AT < fired[task, DROPPED] <= CHANGE_AT + FIRING[task][1]


def test_a_worse_group_fires_and_nothing_else_does(fired):
    assert fired.keys() - {(task, DROPPED) for task in FIRING} == {("release", GROUP_WORSE, "canary")}


def test_a_week_of_steady_sessions_is_quiet(tmp_path):
    busy = Traffic(0.93, group="busy", scores_an_hour=1000, likeness=1)
    groups = [busy, replace(busy, group="rare", scores_an_hour=200, rate=1)]
    assert first_alerts({"steady": Task(groups, replicas=2, restart_every=30)}, 168, tmp_path) == {}
