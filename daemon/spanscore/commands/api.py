"""`spanscore eval` for notebooks and tests."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import structlog

from spanscore.analysis.gates import Gates
from spanscore.analysis.results import Evaluation
from spanscore.analysis.score_lines import Score
from spanscore.commands.defaults import DEFAULT_MAX_CALLS
from spanscore.commands.evaluate import Outputs, run_evaluation
from spanscore.commands.options import PlanOptions
from spanscore.commands.pipeline import Listener
from spanscore.sources.inputs import Data, Inputs, PathLike
from spanscore.sources.scores import decode_scores

_P = ParamSpec("_P")
_T = TypeVar("_T")

logging.getLogger("spanscore").addHandler(logging.NullHandler())


async def evaluate_async(
    data: Data,
    *,
    config: PathLike | None = None,
    tasks: str | Sequence[str] = (),
    evaluator: PathLike | None = None,
    variables: Mapping[str, str] | None = None,
    params: Mapping[str, Any] | None = None,
    sampled: bool = False,
    send: bool = False,
    output: PathLike | None = None,
    compare: PathLike | None = None,
    key: str | None = None,
    with_columns: bool = False,
    fail_under: Mapping[str, float] | None = None,
    fail_over: Mapping[str, float] | None = None,
    fail_if_worse: bool = False,
    max_unscored: int | str = 0,
    max_calls: int = DEFAULT_MAX_CALLS,
    traceback: bool = False,
    debug: bool = False,
    keep_scores: bool = True,
) -> Evaluation:
    """Scores `data`: one or more paths, dicts, or a pandas or Arrow table.

    The options are those of `spanscore eval`, with `variables` for --map. Without `keep_scores`,
    the result holds only summaries and memory stays flat. Raises BadInput for what the command
    would refuse; a missed gate is in the result.
    """
    scores: list[Score] = []
    names = [tasks] if isinstance(tasks, str) else tasks
    lone = None if evaluator is None else str(evaluator)
    options = PlanOptions(
        _path(config), names, sampled, lone, variables or {}, params or {}, max_calls, traceback, debug
    )
    writers = [lambda lines: scores.extend(decode_scores(lines))] if keep_scores else []
    outputs = Outputs(send, _path(output), _path(compare), key, with_columns, writers)
    gates = Gates(fail_under or {}, fail_over or {}, max_unscored, fail_if_worse)
    with _logging_quietly():
        evaluation = await run_evaluation(Inputs(data), options, outputs, gates, _LoggingListener())
    evaluation.scores.extend(scores)
    return evaluation


def _blocking(function: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    """Runs it on a loop and a thread of its own, since a notebook's thread already runs a loop."""

    @wraps(function, assigned=("__doc__", "__module__"))
    def evaluate(*args: _P.args, **options: _P.kwargs) -> _T:
        loop = asyncio.new_event_loop()
        task = loop.create_task(function(*args, **options))
        try:
            with ThreadPoolExecutor(1) as thread:
                try:
                    return thread.submit(loop.run_until_complete, task).result()
                finally:
                    loop.call_soon_threadsafe(task.cancel)  # After Ctrl-C, it is still running.
        finally:
            loop.close()

    return evaluate


evaluate = _blocking(evaluate_async)


class _LoggingListener(Listener):
    def printed(self, evaluator: str, text: str) -> None:
        logging.getLogger("spanscore.printed").debug("%s: %s", evaluator, text)


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


@contextmanager
def _logging_quietly() -> Iterator[None]:
    """Left alone, structlog prints. An application that has set it up keeps its own settings."""
    if structlog.is_configured():
        yield
        return
    structlog.configure(
        [structlog.processors.KeyValueRenderer()], logger_factory=structlog.stdlib.LoggerFactory()
    )
    try:
        yield
    finally:
        structlog.reset_defaults()
