"""Runs days of simulated traffic through the daemon's own counters, and then through the quality alerts.

`python -m tests.helm.simulation` measures the figures in docs/monitoring.md, in about ten minutes.
"""

import json
import random
import re
import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from ruamel.yaml import YAML

from spanscore.observe.metrics import weighted_metrics
from spanscore.observe.tallies import Tallies
from spanscore.spans.subject import Target
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.quality import Quality
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Result
from tests.helm.chart import CHART
from tests.helm.tools import run
from tests.support.plans import InProcess, plan_from

STEP = 600
"""Seconds between scrapes, and between evaluations of the rules."""
_STEPS_AN_HOUR = 3600 // STEP
SIMULATED = ("SpanscoreScoreDropped", "SpanscoreGroupWorse")


@dataclass(frozen=True)
class Traffic:
    """Sessions whose results are 1 or 0. From the hour `change_at`, the share of ones is `then`."""

    share: float
    then: float | None = None
    change_at: int = 24
    scores_an_hour: int = 1200
    turns: int = 5
    """On average. A session's turns come some minutes apart."""
    likeness: float = 0.5
    """The correlation of two turns of one session."""
    group: str | None = None
    rate: float = 0.1
    results: tuple[Result, Result] = (Result(0.0), Result(1.0))
    forced: bool = False

    def sessions(self, rng, step):
        """The turns of those that begin in this step, each with the step in which it is scored."""
        has_changed = self.then is not None and step >= self.change_at * _STEPS_AN_HOUR
        share, group = self.then if has_changed else self.share, self.group and {"model": self.group}
        # increase() guesses at what came before a series' first scrape, so that is kept to a real interval's.
        seconds = STEP if step else 30
        for _ in range(int(self.scores_an_hour * seconds / 3600 / self.turns + rng.random())):
            # An int hashes the same in every process, so the simulation can be repeated.
            target = Target(b"", session_id=rng.getrandbits(48), sample_rate=self.rate, group=group)
            target.forced, usual, at = self.forced, rng.random() < share, rng.random()
            while True:
                is_one = usual if rng.random() < self.likeness**0.5 else rng.random() < share
                yield step + int(at), target, (self.results[is_one],)
                at += rng.expovariate(STEP / 120)
                if rng.random() < 1 / self.turns:
                    break


@dataclass
class Task:
    traffic: list[Traffic]
    quality: Quality = field(default_factory=Quality)
    replicas: int = 1
    """A session's turns are spread over them at random."""
    restart_every: int | None = None
    """Hours."""


def scraped(name, task, hours, folder, seed):
    """Each series of the task's replicas, with its values by step."""
    grouped = "group_by: model," if task.traffic[0].group else ""
    evaluator = InProcess(lambda output: (), literals=["pass", "fail"])
    plan = plan_from(folder, f"{name}: {{sample: 10%, {grouped} evaluators: [e]}}", e=evaluator)
    binding = replace(plan.bindings()[0], quality=task.quality)
    plan = replace(plan, tasks=(replace(plan.tasks[0], bindings=(binding,)),))
    rng, due, series, step = random.Random(f"{name}{seed}"), defaultdict(list), defaultdict(dict), 0
    for step in range(hours * _STEPS_AN_HOUR + 1):
        if step % ((task.restart_every or hours + 1) * _STEPS_AN_HOUR) == 0:
            replicas = [Tallies(lambda: step * STEP) for _ in range(task.replicas)]  # noqa: B023
            for tallies in replicas:
                tallies.follow(plan, Funnels())
        for traffic in task.traffic:
            for at, target, outcome in traffic.sessions(rng, step):
                due[at + 1, rng.randrange(task.replicas)].append((target, outcome))
        for pod, tallies in enumerate(replicas):
            if turns := due.pop((step, pod), None):
                targets, outcomes = map(list, zip(*turns, strict=True))
                tallies.delivered(Calls(binding, [], targets), outcomes)
            for family in weighted_metrics(tallies, plan):
                for sample in family.samples:
                    series[sample.name, pod, *sample.labels.items()][step] = sample.value
    return series


def lowest(promql, tasks, hours, folder, seed=0):
    """Each series that the query ever gives, with its lowest value."""
    inputs = []
    for task, settings in tasks.items():
        for (name, pod, *labels), values in scraped(task, settings, hours, folder, seed).items():
            written = ", ".join(f'{key}="{value}"' for key, value in [("pod", pod), *labels] if value != "")
            steps = [f"{values[s]:.6f}" if s in values else "_" for s in range(max(values) + 1)]
            inputs.append({"series": f'{name}{{job="spanscore", {written}}}', "values": " ".join(steps)})
    quality = YAML(typ="safe").load(CHART / "files" / "alerts.yaml")["groups"][0]
    rules = [rule for rule in quality["rules"] if rule.get("alert", SIMULATED[0]) in SIMULATED]
    rules.append({"record": "asked", "expr": promql})
    (folder / "rules.json").write_text(json.dumps({"groups": [{"name": "quality", "rules": rules}]}))
    # promtool prints an answer only where it expected another.
    question = {
        "expr": f"min_over_time(asked[{hours}h]) or vector(0)",
        "eval_time": f"{hours}h",
        "exp_samples": [],
    }
    test = {"interval": f"{STEP}s", "input_series": inputs, "promql_expr_test": [question]}
    suite = {"rule_files": ["rules.json"], "evaluation_interval": f"{STEP}s", "tests": [test]}
    (folder / "test.json").write_text(json.dumps(suite))
    done = run("promtool", "test", "rules", folder / "test.json")
    _, _, answer = (done.stdout + done.stderr).partition("got:")
    assert answer, done.stderr
    found = re.findall(r"\{(.+?)\} ([^,\s]+)", answer.replace("{} 0E+00", ""))
    return [(dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value)) for labels, value in found]


def first_alerts(tasks, hours, folder, seed=0):
    """The hour at which each alert first fires, by its task, its name and any group."""
    firing = 'timestamp(ALERTS{alertstate="firing"})'
    return {
        tuple(filter(None, map(labels.get, ("task", "alertname", "group")))): seconds / 3600
        for labels, seconds in lowest(firing, tasks, hours, folder, seed)
    }


def main(folder, runs=12):
    for turns, likeness in [(1, 0), (5, 0.5), (5, 1)]:
        print(f"Sessions of {turns} turns with a correlation of {likeness}")
        usual = Traffic(0.93, turns=turns, likeness=likeness)
        for share, then in [(0.99, 0.9), (0.93, 0.87)]:
            tasks = {f"t{n}": Task([replace(usual, share=share, then=then)], replicas=2) for n in range(runs)}
            hours = [hour - usual.change_at for hour in first_alerts(tasks, 32, folder).values()]
            print(f"  {share} to {then}: {len(hours)} of {runs} fire, after {statistics.median(hours):.1f} h")
        groups = [replace(usual, group=name, scores_an_hour=600) for name in "ab"]
        shares = [0.7, 0.93, 0.99] * (runs // 3)
        tasks = {
            f"t{n}": Task([replace(g, share=s) for g in groups], replicas=2) for n, s in enumerate(shares)
        }
        print(f"  in {runs} steady weeks: {first_alerts(tasks, 168, folder) or 'no alert'}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
