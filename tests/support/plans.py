"""Configs and plans from YAML text, with evaluators that run in this process."""

import inspect
from pathlib import Path
from textwrap import dedent

from spanscore.config.compile import compile_plan
from spanscore.config.load import load_config
from spanscore.observe.silence import Silence
from spanscore.observe.status import DaemonStatus
from spanscore.observe.tallies import Tallies
from spanscore.tasks.evaluator import Evaluated, Parameter, Signature
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import LivePlan


class InProcess:
    """Runs a function that returns an Outcome, for tests of what lies around the sandbox."""

    suspended, seconds_per_call = False, 0.0

    def __init__(self, function, digest="digest", literals=()):
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        named = [Parameter(p.name, p.default is p.empty) for p in parameters if p.kind != p.VAR_KEYWORD]
        self.signature = Signature(tuple(named), len(named) < len(parameters), digest, frozenset(literals))

    async def evaluate(self, calls, wait=None):
        return Evaluated([self.function(**arguments) for arguments in calls], [0.002] * len(calls))

    async def aclose(self):
        pass


def config_from(folder: Path, text, environment=None, **options):
    path = folder / "spanscore.yaml"
    path.write_text(dedent(text).lstrip("\n"))
    return load_config(path, environment=environment or {}, **options)


def plan_from(folder: Path, tasks, **evaluators):
    """`tasks` is the YAML under `tasks:`. Each keyword is an evaluator, or a function to make one of."""
    declared = ", ".join(f"{name}: {{builtin: json_parseable}}" for name in evaluators)
    indented = "".join(f"  {line}\n" for line in dedent(tasks).splitlines())
    config = config_from(folder, f"evaluators: {{{declared}}}\ntasks:\n{indented}")
    return compile_plan(
        config, {n: e if hasattr(e, "signature") else InProcess(e) for n, e in evaluators.items()}
    )


def status_of(plan):
    plans, funnels, tallies = LivePlan(plan), Funnels(), Tallies()
    tallies.follow(plan, funnels)
    return DaemonStatus(plans, funnels, tallies, Silence(plans, tallies=tallies), sinks={}, streams=[])
