import time
from dataclasses import replace

import pytest

from spanscore.config.compile import compile_plan
from spanscore.observe.metrics import make_registry
from spanscore.observe.page.figures import task_figures
from spanscore.observe.tallies import Tallies
from spanscore.spans.subject import Target
from spanscore.tasks.funnel import HANDED_ON
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Result, failed
from tests.support.plans import InProcess, config_from, status_of

CONFIG = """
    providers: {main: {api: openai, base_url: "http://127.0.0.1:1", api_key: unused}}
    evaluators:
      builtin: {builtin: json_parseable}
      unknown: {python: e.py}
      declared: {python: e.py, labels: [leaked]}
      several: {python: e.py, labels: [tone], examples: [{given: {}, expect: {name: tone, score: 1}}]}
      judged:
        judge: {provider: main, model: m, template: "{output}", choices: {good: 1, bad: 0}, budget: unlimited}
    tasks:
      t: {sample: 1%, evaluators: [builtin, unknown, declared, several, judged]}
      slow: {sample: 1%, always: latency_ms > 9, evaluators: [builtin]}
      grouped: {sample: 1%, group_by: model, evaluators: [builtin]}
"""


def vitals_in(folder):
    (folder / "e.py").touch()
    config = config_from(folder, CONFIG)
    evaluators = {
        n: InProcess(lambda output: (), literals=["good", "bad"]) for n in config.settings.evaluators
    }
    return status_of(compile_plan(config, evaluators))


def series(status, metric, *labels):
    samples = [s for family in make_registry(status).collect() for s in family.samples]
    return {tuple(map(s.labels.get, labels)): s.value for s in samples if s.name == f"spanscore_{metric}"}


def deliver(status, binding, *outcomes, task="t", **about):
    targets = [Target(b"", end_ns=time.time_ns(), **about) for _ in outcomes]
    status.tallies.delivered(Calls(status.plans.current.by_name[task, binding], [], targets), list(outcomes))


def test_the_series_that_the_config_foretells_start_at_zero_and_no_others(tmp_path):
    status = vitals_in(tmp_path)
    assert series(status, "score_count", "task", "name", "sample") == {
        ("t", "builtin", "sampled"): 0,
        ("t", "tone", "sampled"): 0,
        ("t", "judged", "sampled"): 0,
        ("slow", "builtin", "sampled"): 0,
        ("slow", "builtin", "always"): 0,
    }
    labels = {("declared", "leaked"): 0, ("judged", "good"): 0, ("judged", "bad"): 0}
    assert series(status, "labels_total", "name", "label") == labels
    deliver(status, "judged", (Result(1.0, "good"),))
    assert series(status, "labels_total", "name", "label") == labels | {("judged", "good"): 1}
    assert series(status, "score_positive_total", "name")["judged",] == 1


def test_only_a_delivered_score_has_a_delay(tmp_path):
    status = vitals_in(tmp_path)
    deliver(status, "judged", HANDED_ON, (), (Result(1.0),))
    assert series(status, "score_delay_seconds_count", "task") == {("t",): 1, ("slow",): 0, ("grouped",): 0}


def test_weighted_series_weigh_by_the_inverse_rate_and_leave_out_always(tmp_path):
    status = vitals_in(tmp_path)
    deliver(status, "builtin", (Result(1.0, "good"),), (Result(-2.0),), task="slow", sample_rate=0.01)
    deliver(status, "builtin", (Result(1.0, "FAIL"),), (Result(label="good"),), task="slow", sample_rate=1)
    deliver(status, "builtin", (Result(0.0, "good"),), task="slow", forced=True)
    for name, score, bad in [
        ("weight", 201, 202),
        ("squared_weight", 20_001, 20_002),
        ("weighted_positive", 101, 101),
        ("weighted_negative", 200, 0),
    ]:
        found = series(status, f"{name}_total", "task", "measure")
        assert (found["slow", "score"], found["slow", "bad"]) == (score, bad)
    assert series(status, "weighted_labels_total", "task", "label")["slow", "good"] == 101
    counts = series(status, "score_count", "task", "sample")
    assert (counts["slow", "sampled"], counts["slow", "always"]) == (3, 1)
    assert series(status, "score_positive_total", "task", "sample")["slow", "sampled"] == 2


@pytest.mark.parametrize("huge", [[1e18], [1.7e308, 1.6e308], [-1e15], [1e300, -1e300]])
def test_a_huge_score_neither_freezes_nor_spoils_a_mean(tmp_path, huge):
    status = vitals_in(tmp_path)
    deliver(status, "unknown", *[(Result(score),) for score in [*huge, *[0.25] * 40]])
    for name, value in [("score_count", 40), ("score_sum", 10), ("score_positive_total", 10)]:
        assert series(status, name, "name")["unknown",] == value
    for name, value in [("weight_total", 40), ("weighted_positive_total", 10), ("variance", 0)]:
        assert series(status, name, "name", "measure")["unknown", "score"] == value
    assert series(status, "scores_too_large_total", "task", "evaluator")["t", "unknown"] == len(huge)


class Grouped:
    """The task `grouped`, on a clock of its own."""

    def __init__(self, folder):
        self.now = 0
        self.status = replace(vitals_in(folder), tallies=Tallies(lambda: self.now))
        self.status.tallies.follow(self.status.plans.current, self.status.funnels)

    def after(self, seconds, *names, path="model", score=1.0):
        """Scores each of the groups once, and returns those that have series."""
        self.now += seconds
        for name in names:
            deliver(self.status, "builtin", (Result(score),), task="grouped", group={path: name})
        return {
            group for task, group in series(self.status, "score_count", "task", "group") if task == "grouped"
        }


def test_an_idle_group_makes_room_and_stays_in_the_pages_mean(tmp_path):
    grouped = Grouped(tmp_path)
    for release in range(25):
        grouped.after(600, f"v{release}", score=float(release >= 5))
        groups = grouped.after(600, f"v{release}", score=float(release >= 5))
    assert groups == {f"v{release}" for release in range(5, 25)}
    (score,) = task_figures(grouped.status)[-1].bindings[0].scores
    assert (score.sampled.count, score.mean(score.sampled), score.groups["other"].count) == (50, "0.80", 10)


def test_groups_in_use_keep_their_place_unless_group_by_changes(tmp_path):
    grouped, tenants = Grouped(tmp_path), [f"tenant {n}" for n in range(20)]
    for _ in range(5):
        grouped.after(600, *tenants)
    assert grouped.after(900, "newcomer") == {*tenants, "other"}
    assert "eu" in grouped.after(0, "eu", path="region")


def test_values_that_never_come_twice_make_few_series(tmp_path):
    grouped = Grouped(tmp_path)
    ever = set().union(*(grouped.after(90, *(f"{n}.{k}" for k in range(30))) for n in range(40)))
    assert len(ever) <= 2 * 20 + 1


def test_a_revision_counts_its_own_calls_whatever_the_sinks_do(tmp_path):
    status = vitals_in(tmp_path)
    binding = status.plans.current.by_name["t", "unknown"]
    error, other = failed("exception", "a")[0], failed("timeout", "b")[0]
    deliver(status, "unknown", (Result(1.0),), (error, other), (Result(1.0), error), (), HANDED_ON)
    earlier = replace(binding, origin=replace(binding.origin, version="earlier"))
    status.tallies.delivered(Calls(earlier, [], [Target(b"")] * 2), [(error,), (Result(0.0),)])
    (figures,) = [each for each in task_figures(status)[0].bindings if each.binding is binding]
    assert (figures.funnel.scored, figures.funnel.failed, figures.partly_failed) == (2, 1, 1)
    assert figures.scores[0].sampled.scores.mean == 1
    assert series(status, "errors_total", "evaluator", "type")["unknown", "exception"] == 3
    assert series(status, "score_count", "name")["unknown",] == 3
