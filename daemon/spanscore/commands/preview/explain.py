"""Says what each task makes of one span or trace, and why."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import cast

from spanscore.commands.preview.conditions import failed_conditions, with_filter
from spanscore.commands.preview.previewer import batches_of
from spanscore.commands.preview.report import Explanation
from spanscore.commands.replay import Replay, for_logs, unsampled
from spanscore.config.windows import Windows
from spanscore.spans.subject import OWN_TRACE_PREFIX, Scope, Subject, Window
from spanscore.tasks.plan import Plan, Task
from spanscore.tasks.variables import SpanInTrace, Variable, fill
from spanscore.util.errors import BadInput
from spanscore.windows.stored import StoredWindows
from spanscore.windows.trace import Composite


def explain_payloads(
    plan: Plan,
    payloads: Iterable[bytes],
    wanted_id: str,
    *,
    windows: Windows | None = None,
    logs: Sequence[bytes] = (),
) -> list[Explanation]:
    """At least one explanation for each task, in their order. Raises BadInput for a malformed id."""
    with closing(Explainer(for_logs(plan, bool(logs)), windows or Windows(), wanted_id)) as explainer:
        for batch in batches_of(payloads, logs, explainer.replay.passed_over):
            explainer.replay.add(batch)
        return explainer.explanations()


class Explainer:
    def __init__(self, plan: Plan, windows: Windows, wanted_id: str) -> None:
        digits = wanted_id.strip().strip("\"'").lower().removeprefix("0x").replace("-", "")
        if not re.fullmatch(r"(?:[0-9a-f]{16}){1,2}", digits):
            raise BadInput("that is no id; a trace id has 32 hex digits, and a span id 16")
        self._id = bytes.fromhex(digits)
        self._found: dict[Task, list[Explanation]] = {task: [] for task in plan.tasks}
        self._why_no_session: str | None = None
        pairs = zip(plan.tasks, unsampled(plan).tasks, strict=True)
        plan = replace(
            plan, tasks=tuple(with_filter(whole, partial(self._see_span, task)) for task, whole in pairs)
        )
        self.replay = Replay(
            plan, StoredWindows(plan, windows.rules, None, self._see_window, keeps_spans=True)
        )
        self.close = self.replay.close

    def explanations(self) -> list[Explanation]:
        """Ends the reading, since only now are the traces and sessions whole."""
        for _ in self.replay.finish():
            pass
        return [each for task, found in self._found.items() for each in found or [self._not_found(task)]]

    def _see_span(self, task: Task, subject: Subject) -> bool:
        """Stands in for the task's filter, and lets nothing through."""
        if task.scope == "span" and self._has_id(subject):
            self._found[task].append(_explanation(task, subject))
        return False

    def _see_window(self, scope: Scope, subject: Subject) -> None:
        if any(map(self._has_id, cast(Window, subject).members)):
            if scope == "trace" and subject.field("session_id") is None:
                self._why_no_session = subject.why_missing("session_id")
            for task in self._found:
                if task.scope == scope:
                    self._found[task].append(_explanation(task, subject))

    def _has_id(self, span: Subject) -> bool:
        return (
            span.sampling_key == self._id if len(self._id) == 16 else span.field("span_id") == self._id.hex()
        )

    def _not_found(self, task: Task) -> Explanation:
        if task.scope == "session" and self._why_no_session:
            return Explanation(
                task.name, task.scope, "", "skipped", [f"its trace is in no session: {self._why_no_session}"]
            )
        return Explanation(task.name, task.scope, "", "not found", ["nothing that was read has this id"])


def _explanation(task: Task, subject: Subject) -> Explanation:
    explained = partial(Explanation, task.name, task.scope, _name(task.scope, subject))
    if _is_fragment(task, subject):
        return explained("skipped", [f"the {task.stage} is incomplete: it lacks a root or a parent"])
    if task.filter and (failed := list(failed_conditions(task.filter, subject))):
        return explained("filtered", failed)
    if subject.sampling_key.startswith(OWN_TRACE_PREFIX):
        return explained("skipped", ["it is a judge's own call"])
    filled = {binding.origin.name: fill(binding.variables, subject) for binding in task.bindings}
    lacks = [
        f"{name}: {each.why_missing(subject)}" for name, each in filled.items() if isinstance(each, Variable)
    ]
    if not task.sampler.keeps(subject.sampling_key) and not (task.always and task.always.matches(subject)):
        return explained("not sampled", [*_why_not_sampled(task, subject), *lacks])
    return explained("skipped" if len(lacks) == len(filled) else "ready", lacks)


def _is_fragment(task: Task, subject: Subject) -> bool:
    if isinstance(subject, Composite):
        return subject.incomplete and not task.scores_incomplete
    return task.stage == "trace" and not isinstance(subject, SpanInTrace)  # `from` lacks the rest of it.


def _why_not_sampled(task: Task, subject: Subject) -> Iterator[str]:
    key, draw = "session" if task.scope == "session" else "trace", task.sampler.draw(subject.sampling_key)
    yield f"the sample is {task.sampler.rate * 100:g}%, and this {key}'s id needs more than {draw:.2%}"
    if task.always:
        yield from (f"always: {failed}" for failed in failed_conditions(task.always, subject))
    if task.at_least:
        count, per = task.at_least.count, task.at_least.path.text
        yield f"at_least still scores it if it is among an interval's first {count} for its {per}"


def _name(scope: Scope, subject: Subject) -> str:
    if scope == "span":
        return f"span {subject.field('span_id')} ({subject.field('name')})"
    return f"{scope} {subject.field(f'{scope}_id')}"
