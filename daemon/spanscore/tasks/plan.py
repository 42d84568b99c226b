"""The plan: a config, compiled. It never changes; a reload makes a new one."""

from collections import Counter
from collections.abc import Collection, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from xxhash import xxh3_64_hexdigest

from spanscore.spans.fields import RECORDED
from spanscore.spans.span import FieldRules
from spanscore.spans.subject import Scope, Target
from spanscore.tasks.conditions import Condition
from spanscore.tasks.evaluator import Evaluator, Signature
from spanscore.tasks.filters import Filter
from spanscore.tasks.paths import Path
from spanscore.tasks.quality import Quality
from spanscore.tasks.sampling import Minimum, Sampler
from spanscore.tasks.scores import Origin
from spanscore.tasks.variables import Variable
from spanscore_sandbox.results import Result

DEFAULT_BUCKETS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
DEFAULT_MAX_GROUPS = 20
_OF_THE_PROMPT = {"input", RECORDED["input"], "messages", "tools", "events"}
_IN_LOGS = {*_OF_THE_PROMPT, "output", RECORDED["output"], "tool_calls", "finish_reason", "refusal"}


class CallBudget(Protocol):
    async def admit(self, targets: Sequence[Target], /) -> list[Target | None]:
        """Reserves a call for those that it keeps, and gives each of them its thinned `sample_rate`."""


@dataclass(frozen=True, eq=False, slots=True)
class Binding:
    """An evaluator as one task uses it: under a name, and with its variables mapped."""

    origin: Origin
    evaluator: Evaluator
    variables: tuple[Variable, ...] = ()
    known_words: frozenset[str] = frozenset()
    """The labels and score names that cannot be span text, and so may reach Prometheus."""
    buckets: tuple[float, ...] = DEFAULT_BUCKETS
    quality: Quality = field(default_factory=Quality)
    max_groups: int = DEFAULT_MAX_GROUPS
    when: Condition | None = None
    budget: CallBudget | None = None
    """Of a Python evaluator that calls out. A judge keeps its own."""
    mapping: bytes = b"[]"
    """How its variables are filled, as a JSON list. Its version hashes this and the evaluator."""
    each: str | None = None
    """The variable whose items are scored one by one."""
    foreseen: tuple[Result, ...] = ()
    """Results that the config says it will give, so that their series can start at 0."""


def version_of(signature: Signature, mapping: bytes) -> str:
    return xxh3_64_hexdigest(b'["%b",%b' % (signature.digest.encode(), mapping[1:]))


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    scope: Scope
    sampler: Sampler
    filter: Filter | None
    always: Filter | None
    scores_incomplete: bool
    group_by: tuple[Path, ...]
    bindings: tuple[Binding, ...]
    at_least: Minimum | None = None
    """The one part of a plan that changes. A reload carries it over."""
    is_thinned: bool = False
    """Some evaluator has a budget, so its targets carry their draw."""
    notes_environment: bool = False
    """Some sink needs the targets' environment."""

    awaits_logs: bool = False
    """A span task that reads content, which may come in log records."""

    @cached_property
    def paths(self) -> list[Path]:
        """All that it reads."""
        owners: list[Filter | Variable] = [test for test in (self.filter, self.always) if test]
        owners += [variable for binding in self.bindings for variable in binding.variables]
        per = [self.at_least.path] if self.at_least else []
        return [*self.group_by, *per, *(path for owner in owners for path in owner.paths)]

    @cached_property
    def stage(self) -> Scope:
        """Where its subjects are selected. A span whose variables come `from` others waits for its trace."""
        variables = (variable for binding in self.bindings for variable in binding.variables)
        return "trace" if self.scope == "span" and any(v.members or v.pick for v in variables) else self.scope

    @cached_property
    def reads_unsampled(self) -> bool:
        """Whether a subject outside the sample may still be scored."""
        return self.sampler.rate < 1 and bool(self.always or self.at_least)


def awaits_prompts(tasks: Iterable[Task]) -> bool:
    """If not, a model call that holds its reply need not wait for log records."""
    return any(path.root in _OF_THE_PROMPT for task in tasks if task.awaits_logs for path in task.paths)


def widest_sampler(tasks: Collection[Task]) -> Sampler | None:
    """The one whose sample holds every subject that these tasks want, if one does and leaves any out."""
    if len({task.sampler.seed or "" for task in tasks}) != 1 or any(task.reads_unsampled for task in tasks):
        return None
    widest = max([task.sampler for task in tasks], key=lambda sampler: sampler.rate)
    return widest if widest.rate < 1 else None


@dataclass(frozen=True, eq=False)
class Plan:
    tasks: tuple[Task, ...]
    evaluators: Mapping[str, Evaluator]
    fields: FieldRules = ()
    root: Filter | None = None
    """Spans that count as a trace's root even if their parent never comes."""

    def bindings(self) -> list[Binding]:
        return [binding for task in self.tasks for binding in task.bindings]

    @cached_property
    def by_name(self) -> Mapping[tuple[str, str], Binding]:
        """Each binding, by its task's name and its own."""
        return {binding.origin.key: binding for binding in self.bindings()}

    @cached_property
    def digest(self) -> str:
        """Differs between plans that would give different scores."""
        facts = [
            repr(
                (
                    task.name,
                    task.sampler.rate,
                    task.filter and task.filter.text,
                    b.origin.name,
                    b.origin.version,
                )
            )
            for task in self.tasks
            for b in task.bindings
        ]
        return xxh3_64_hexdigest("\n".join(sorted(facts)).encode())

    def in_scope(self, scope: Scope) -> list[Task]:
        """The tasks of that stage."""
        return [task for task in self.tasks if task.stage == scope]

    def joining_logs(self) -> "Plan":
        """The plan for input whose content may be in log records."""
        waiting = [task for task in self.in_scope("span") if any(p.root in _IN_LOGS for p in task.paths)]
        return replace(
            self, tasks=tuple(replace(t, awaits_logs=True) if t in waiting else t for t in self.tasks)
        )


def assembled_for(tasks: Iterable[Task]) -> tuple[Scope, ...]:
    """In the order of their stages: a session is made of traces."""
    scopes = {"trace" if task.awaits_logs else task.stage for task in tasks}
    if "session" in scopes:
        return "trace", "session"
    return ("trace",) if "trace" in scopes else ()


class LivePlan:
    def __init__(self, plan: Plan) -> None:
        self.current = plan
        self._users: Counter[Plan] = Counter()

    def uses(self, evaluator: Evaluator) -> bool:
        return any(
            evaluator is other for plan in (self.current, *self._users) for other in plan.evaluators.values()
        )

    def under_current(self, work: Coroutine[Any, Any, None]) -> Coroutine[Any, Any, None]:
        """Keeps the current plan and its evaluators alive for as long as the work runs."""

        async def held(plan: Plan) -> None:
            with self.holding(plan):
                await work

        return held(self.current)

    @contextmanager
    def holding(self, plan: Plan) -> Iterator[None]:
        self._users[plan] += 1
        try:
            yield
        finally:
            self._users -= Counter([plan])
