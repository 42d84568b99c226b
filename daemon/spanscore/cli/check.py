"""`spanscore check`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanscore.cli.common import ConfigOption, MaxCallsOption, run_async
from spanscore.commands.defaults import DEFAULT_CONFIG, DEFAULT_MAX_CALLS
from spanscore.util.errors import Failed
from spanscore.util.wording import printable

if TYPE_CHECKING:
    from spanscore.config.load import Config


def check(
    config: ConfigOption = DEFAULT_CONFIG,
    judges: Annotated[
        bool, typer.Option("--judges", help="Run LLM judges' examples too, which costs calls.")
    ] = False,
    max_calls: MaxCallsOption = DEFAULT_MAX_CALLS,
) -> None:
    """Validate the config, load each evaluator and run its examples."""
    run_async(_check(config, max_calls if judges else 0))


async def _check(path: Path, max_calls: int) -> None:
    from spanscore.config.load import load_config
    from spanscore.evaluators.examples import run_examples
    from spanscore.evaluators.loading import load_plan
    from spanscore.evaluators.sandbox import Sandbox
    from spanscore.judges.executor import JudgeExecutor
    from spanscore.tasks.advice import advice_on

    config = load_config(path)
    misses = []
    async with (
        Sandbox(config.settings.sandbox, capture_prints=True) as sandbox,
        JudgeExecutor(config.settings.providers, max_calls) as judging,
    ):
        plan = await load_plan(config, sandbox, judging)
        for name, evaluator in plan.evaluators.items():
            if config.settings.evaluators[name].judge and not max_calls:
                _say(f"ok    evaluator {name}: a judge, whose examples run only with --judges")
                continue
            report = await run_examples(config, name, evaluator)
            examples = f"{report.passed} of {report.count} examples pass" if report.count else "no examples"
            _say(f"{'FAIL' if report.misses else 'ok  '}  evaluator {name}: {examples}")
            if note := _without_jail(config, name):
                _say(f"note  evaluator {name} {note}")
            for line in report.printed.splitlines():
                _say(f"      | {line}")
            misses += report.misses
    for task in plan.tasks:
        bindings = ", ".join(binding.origin.name for binding in task.bindings)
        _say(f"ok    task {task.name}: {task.sampler.rate * 100:g}% of {task.scope}s, scored by {bindings}")
    for advice in advice_on(plan):
        _say(f"note  {advice}")
    if misses:
        raise Failed("\n".join(map(str, misses)))


def _without_jail(config: "Config", name: str) -> str | None:
    own = config.settings.evaluators[name].sandbox
    isolation = own.isolation or config.settings.sandbox.isolation
    if isolation == "none":
        given = ", ".join(each if each in os.environ else f"{each} (not set)" for each in own.env)
        return (
            "runs with no jail (isolation: none), so it can reach the network and this user's files; "
            f"it is given {given or 'no environment variable'}"
        )
    return "runs with no kernel jail (isolation: language)" if isolation == "language" else None


def _say(line: str) -> None:
    typer.echo(printable(line, keep_lines=True))
