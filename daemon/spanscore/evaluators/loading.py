"""Loads a config's evaluators and compiles its plan."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from spanscore.config.compile import compile_plan
from spanscore.config.evaluators import EvaluatorSettings
from spanscore.config.load import Config
from spanscore.config.problems import BadConfig, Problem
from spanscore.evaluators.sandbox import Sandbox
from spanscore.evaluators.source import PythonSource
from spanscore.judges.evaluator import load_judge
from spanscore.judges.executor import JudgeExecutor
from spanscore.tasks.evaluator import CannotLoad, Evaluator
from spanscore.tasks.plan import Plan
from spanscore_sandbox.builtins import builtin_path


async def load_plan(config: Config, sandbox: Sandbox, judging: JudgeExecutor | None = None) -> Plan:
    """Raises BadConfig with every evaluator's problems. Without `judging`, judges make no call."""
    judging = judging or JudgeExecutor(config.settings.providers, max_calls=0)
    names = list(config.settings.evaluators)
    results = await asyncio.gather(*(_load(config, name, sandbox, judging) for name in names))
    loaded = {name: r for name, r in zip(names, results, strict=True) if not isinstance(r, Problem)}
    try:
        if problems := [result for result in results if isinstance(result, Problem)]:
            raise BadConfig(problems)
        return compile_plan(config, loaded)
    except BadConfig:
        await close_all(loaded.values())
        raise


async def close_all(evaluators: Iterable[Evaluator]) -> None:
    await asyncio.gather(*(evaluator.aclose() for evaluator in evaluators))


def source_of(name: str, settings: EvaluatorSettings) -> PythonSource:
    file = settings.python
    return PythonSource(
        name,
        file.path if file else builtin_path(str(settings.builtin)),
        file.entry if file else None,
        settings.params,
        settings.convention,
        settings.requirements,
        settings.nltk_data,
    )


async def _load(config: Config, name: str, sandbox: Sandbox, judging: JudgeExecutor) -> Evaluator | Problem:
    settings = config.settings.evaluators[name]
    try:
        if settings.judge:
            return load_judge(name, settings.judge, settings.params, judging)
        source = replace(source_of(name, settings), config_folder=config.document.path.parent)
        return await sandbox.load(source)
    except CannotLoad as error:
        return config.document.problem(("evaluators", name), f"evaluators.{name}: {error}")
