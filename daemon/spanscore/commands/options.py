"""Turns a command's options into a plan: some of the config's tasks, or one evaluator with no task."""

import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spanscore.commands.defaults import CONNECTION_SECTIONS, DEFAULT_CONFIG
from spanscore.commands.replay import for_logs, unsampled
from spanscore.config.document import Document, Place
from spanscore.config.load import Config, load_config, validate
from spanscore.config.problems import BadConfig
from spanscore.evaluators.loading import load_plan
from spanscore.evaluators.sandbox import Sandbox
from spanscore.judges.executor import JudgeExecutor
from spanscore.sources.inputs import Inputs
from spanscore.sources.rows import column_or_path, for_rows
from spanscore.tasks.plan import Plan
from spanscore.util.errors import BadInput
from spanscore.util.wording import choose_from
from spanscore_sandbox.builtins import builtin_names


@dataclass(frozen=True)
class PlanOptions:
    config: Path | None = None
    tasks: Sequence[str] = ()
    """No names means every task."""
    sampled: bool = False
    evaluator: str | None = None
    """A name in the config, a built-in's name, or a Python file."""
    variables: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    max_calls: int = 0
    """The most calls that judges may make."""
    traceback: bool = False
    debug: bool = False
    """Evaluators run in this process."""

    @property
    def path(self) -> Path:
        return self.config or DEFAULT_CONFIG

    def read_config(self, needs: Collection[str] = (), *, rows: bool = False) -> Config:
        """Only the chosen tasks, so that no other evaluator has to load. `needs` names sections to keep."""
        config = self._read(CONNECTION_SECTIONS.difference(needs), rows)
        if self.max_calls and any(evaluator.judge for evaluator in config.settings.evaluators.values()):
            return self._read(CONNECTION_SECTIONS.difference(needs, ["providers"]), rows)
        return config

    @asynccontextmanager
    async def open_plan(
        self, config: Config, *, rows: bool = False, inputs: Inputs | None = None
    ) -> AsyncIterator[Plan]:
        """The plan to run, with its sandbox and its judges' connections."""
        async with (
            Sandbox(
                config.settings.sandbox,
                capture_prints=True,
                whole_tracebacks=self.traceback or self.debug,
                in_process=self.debug,
            ) as sandbox,
            JudgeExecutor(config.settings.providers, self.max_calls) as judging,
        ):
            plan = await self.configured_plan(config, sandbox, judging, rows=rows, inputs=inputs)
            for evaluator in config.settings.evaluators.values():
                if evaluator.judge and self.max_calls:
                    judging.connect(evaluator.judge.provider)
            yield plan if self.sampled else unsampled(plan)

    def _read(self, unused: Collection[str], rows: bool) -> Config:
        if self.evaluator is None:
            if self.variables or self.params:
                raise BadInput("--map and --param go with --evaluator; a task has its own variables")
            return _with_tasks(load_config(self.path, unused=unused), self.tasks)
        if self.tasks or self.sampled:
            raise BadInput("--evaluator runs with no task, so it goes with neither --task nor --sampled")
        if self.config or DEFAULT_CONFIG.exists():
            document = load_config(self.path, unused=unused).document
        else:
            document = Document(Path("--evaluator"))
        return validate(self._with_lone_task(document, self.evaluator, rows))

    async def configured_plan(
        self,
        config: Config,
        sandbox: Sandbox,
        judging: JudgeExecutor | None = None,
        *,
        rows: bool = False,
        inputs: Inputs | None = None,
    ) -> Plan:
        """With `inputs`, they and not `kafka.log_topics` say whether there are log records."""
        try:
            plan = await load_plan(config, sandbox, judging)
        except BadConfig as error:
            if self.evaluator is None:
                raise
            # The user wrote no task, so its keys would only puzzle.
            raise BadInput(re.sub(r"tasks\..*?\.variables\.", "", str(error))) from None
        if inputs and any(task.awaits_logs for task in plan.joining_logs().tasks):  # Looking takes time.
            plan = for_logs(plan, inputs.has_logs)
        return for_rows(plan, self.variables) if rows else plan

    def _with_lone_task(self, document: Document, written: str, rows: bool) -> Document:
        name, settings = _evaluator_named(written, document.data.get("evaluators", {}))
        settings = settings | {"params": {**settings.get("params", {}), **self.params}}
        variables = {variable: column_or_path(source) for variable, source in self.variables.items()}
        # A row may have any field, `spans` and `conversation` too, which only the widest scope allows.
        task = {
            "scope": "session" if rows else "span",
            "sample": "100%",
            "evaluators": [{"use": name, "variables": variables}],
        }
        places = {keys: place for keys, place in document.places.items() if keys[:1] != ("tasks",)}
        places[("tasks",)] = Place("--map")
        places.setdefault(("evaluators", name), Place("--evaluator"))
        data = document.data | {"evaluators": {name: settings}, "tasks": {name: task}}
        return replace(document, data=data, places=places)


def _evaluator_named(written: str, configured: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    if written in configured:
        return written, configured[written]
    if written in builtin_names():
        return written, {"builtin": written}
    if found := re.fullmatch(r"(.+\.py)(?::(\w+))?", written):
        if not Path(found[1]).expanduser().is_file():
            raise BadInput(f"--evaluator is {written}; there is no file {found[1]}")
        return found[2] or Path(found[1]).stem, {"python": str(Path(written).expanduser().absolute())}
    fix = choose_from(written, [*configured, *builtin_names()])
    raise BadInput(f"{written} is not an evaluator in the config, a built-in or a .py file; {fix}")


def _with_tasks(config: Config, names: Sequence[str]) -> Config:
    config.require_tasks()
    settings = config.settings
    for name in names:
        if name not in settings.tasks:
            raise BadInput(f"there is no task {name}; {choose_from(name, settings.tasks)}")
    tasks = {name: task for name, task in settings.tasks.items() if not names or name in names}
    used = {binding.use for task in tasks.values() for binding in task.evaluators}
    evaluators = {name: evaluator for name, evaluator in settings.evaluators.items() if name in used}
    return replace(config, settings=settings.model_copy(update={"tasks": tasks, "evaluators": evaluators}))
