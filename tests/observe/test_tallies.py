import time

from spanscore.config.compile import compile_plan
from spanscore.observe.metrics import make_registry
from spanscore.spans.subject import Target
from spanscore.tasks.funnel import HANDED_ON
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Result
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


def deliver(status, binding, *outcomes):
    targets = [Target(b"", end_ns=time.time_ns()) for _ in outcomes]
    status.tallies.delivered(Calls(status.plans.current.by_name["t", binding], [], targets), list(outcomes))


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
