"""Loads a config's evaluators and compiles its plan."""

import asyncio
from collections.abc import Iterable
from functools import partial

from spanscore.config.compile import compile_plan
from spanscore.config.load import Config
from spanscore.config.problems import BadConfig, Problem
from spanscore.evaluators.sandbox import Sandbox
from spanscore.evaluators.source import PythonSource
from spanscore.judges.evaluator import load_judge
from spanscore.judges.executor import JudgeExecutor
from spanscore.tasks.evaluator import CannotLoad, Evaluator
from spanscore.tasks.plan import Plan
from spanscore.util.waiting import all_of
from spanscore_sandbox.builtins import BUILTIN_PARAMS, BUILTIN_REQUIREMENTS, builtin_path


async def load_plan(
    config: Config, sandbox: Sandbox, judging: JudgeExecutor | None = None, previous: Plan | None = None
) -> Plan:
    """Raises BadConfig with every evaluator's problems. Without `judging`, judges make no call.

    The plan shares with `previous` each Python evaluator whose code, params, data and limits are unchanged.
    """
    judging = judging or JudgeExecutor(config.settings.providers, max_calls=0)
    running = previous.evaluators if previous else {}
    loaded: dict[str, Evaluator] = {}
    problems: dict[str, Problem] = {}

    async def load(name: str) -> None:
        settings = config.settings.evaluators[name]
        try:
            if settings.judge:
                loaded[name] = load_judge(name, settings.judge, settings.params, judging)
            else:
                loaded[name] = await sandbox.load(source_of(config, name), running.get(name))
        except CannotLoad as error:
            problems[name] = problem_with(config, name, error)

    names = config.settings.evaluators
    try:
        await all_of(map(load, names))
        if problems:
            raise BadConfig([problems[name] for name in names if name in problems])
        budgets = {
            name: judging.call_budget(name, each.budget) for name, each in names.items() if each.budget
        }
        return compile_plan(config, {name: loaded[name] for name in names}, budgets)
    except BaseException:
        await close_all(each for each in loaded.values() if each not in running.values())
        raise


async def close_all(evaluators: Iterable[Evaluator]) -> None:
    await asyncio.gather(*(evaluator.aclose() for evaluator in evaluators))


def source_of(config: Config, name: str) -> PythonSource:
    settings, folder = config.settings.evaluators[name], config.document.path.parent
    source = partial(
        PythonSource, name, convention=settings.convention, config_folder=folder, sandbox=settings.sandbox
    )
    if file := settings.python:
        requirements, nltk_data = settings.requirements, settings.nltk_data
        return source(file.path, file.entry, settings.params, requirements=requirements, nltk_data=nltk_data)
    builtin = str(settings.builtin)
    params = BUILTIN_PARAMS.get(builtin, {}) | settings.params
    return source(builtin_path(builtin), params=params, requirements=BUILTIN_REQUIREMENTS.get(builtin, ()))


def problem_with(config: Config, name: str, error: Exception) -> Problem:
    return config.document.problem(("evaluators", name), f"evaluators.{name}: {error}")
