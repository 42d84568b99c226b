"""Watches what one of a task's evaluators is given, and what a judge would spend on it."""

from collections import Counter
from collections.abc import Iterator

from spanscore.commands.preview.fields import structure_of
from spanscore.commands.preview.report import BindingReport, Hint, Match, SkipReport, Spend
from spanscore.commands.preview.suggestions import FieldFinder, KnownPaths
from spanscore.judges.evaluator import Judge
from spanscore.judges.question import as_text
from spanscore.judges.request import JudgeRequest
from spanscore.spans.subject import Subject, Value
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Binding
from spanscore.tasks.selection import Calls
from spanscore.tasks.variables import Variable

_ENVELOPE_KEYS = frozenset({"choices", "messages", "generations", "candidates", "role", "parts", "contents"})
_PAYLOAD_KEYS = frozenset({"content", "output", "input"})
_REQUEST_WORDS = ("input", "prompt", "request")
_DAY_NS = 86_400 * 10**9


class BindingProbe:
    def __init__(self, binding: Binding, keep: int) -> None:
        self._binding = binding
        self._keep = keep
        self.overlong_lists = 0
        """Ready matches whose list for `each` is past its limit."""
        self._ready = self._items = 0
        self._skipped: Counter[str] = Counter()
        self._kept_ready: list[Match] = []
        self._kept_skipped: list[Match] = []
        self._unresolved = {variable.name: variable for variable in binding.variables if variable.paths}
        self._envelopes: dict[str, Hint] = {}
        self._known = KnownPaths()
        self._fields = FieldFinder()

    @property
    def matched(self) -> int:
        return self._ready + self._skipped.total()

    def observe(self, subject: Subject, filled: Arguments | Variable) -> Match:
        values = {variable.name: variable.read(subject) for variable in self._binding.variables}
        present = {name: value for name, value in values.items() if value is not None}
        self._inspect(subject, present)
        if isinstance(filled, Variable):
            skipped = SkipReport(Skip.MISSING_VARIABLE.value, filled.why_missing(subject))
            self._skipped[skipped.detail] += 1
            match, kept = self._match(subject, present, skipped), self._kept_skipped
        else:
            self._ready += 1
            self._count_items(subject, filled)
            match, kept = self._match(subject, filled, None), self._kept_ready
        if len(kept) < self._keep:
            kept.append(match)
        return match

    def report(self) -> BindingReport:
        return BindingReport(
            self._binding.origin.name,
            self._binding.origin.evaluator,
            {variable.name: [path.text for path in variable.paths] for variable in self._binding.variables},
            self._ready,
            dict(self._skipped.most_common()),
            self._kept_ready + self._kept_skipped,
            [*self._missing_paths(), *self._envelopes.values()],
            self._binding.when.filter.text if self._binding.when else None,
            self._items if self._binding.each else None,
        )

    def _count_items(self, subject: Subject, arguments: Arguments) -> None:
        if self._binding.each:
            calls = Calls(self._binding)
            calls.add_each(arguments, subject.target(), self._binding.each)
            self._items += len(calls.targets)
            self.overlong_lists += calls.skipped_lists.count(Skip.TOO_LARGE)

    def _match(self, subject: Subject, variables: Arguments, skipped: SkipReport | None) -> Match:
        origin, target = self._binding.origin, subject.target()
        ids = target.trace_id.hex() or None, target.span_id.hex() or None
        session = target.session_id if origin.scope == "session" else None
        return Match(
            origin.task,
            origin.evaluator,
            origin.name,
            *ids,
            variables,
            skipped,
            target.row,
            origin.scope,
            session,
        )

    def _inspect(self, subject: Subject, present: Arguments) -> None:
        for variable in self._binding.variables:
            if (name := variable.name) in present:
                self._unresolved.pop(name, None)
                if name not in self._envelopes and (hint := _envelope(variable, present[name], subject)):
                    self._envelopes[name] = hint
            elif variable.required and variable.paths:
                self._fields.look(subject, variable.paths[0])
        if any(variable.required for variable in self._unresolved.values()):
            self._known.learn(subject)

    def _missing_paths(self) -> Iterator[Hint]:
        if self._ready or self._skipped:
            paths = {path.text: path for v in self._unresolved.values() if v.required for path in v.paths}
            yield from self._known.hints(paths.values())
            yield from self._fields.hints(paths)


def _envelope(variable: Variable, value: Value, subject: Subject) -> Hint | None:
    """A hint if the value is a whole API request or response. Structured output does not count as one."""
    if not isinstance(value, str) or not _is_envelope(structure_of(value)):
        return None
    places = " ".join(path.text for path in variable.paths).lower()
    field = "input" if any(word in places for word in _REQUEST_WORDS) else "output"
    text = subject.field(field)
    fix = f"for the text alone, map it to {field}" if text and text != value else "give a path into it"
    return Hint("json_envelope", f"{variable.name} holds a JSON envelope, not plain text; {fix}")


def _is_envelope(structure: Value) -> bool:
    first = structure[0] if isinstance(structure, list) and structure else structure
    if not isinstance(first, dict):
        return False
    return bool(first.keys() & _ENVELOPE_KEYS or ("model" in first and first.keys() & _PAYLOAD_KEYS))


class SpendProbe:
    def __init__(self, judge: Judge, share: float) -> None:
        """`share` is the part of the calls seen here that the daemon's sampling would keep."""
        self._config = judge.config
        self._share = share
        self._calls = self._tokens_in = self._tokens_out = 0
        self._first_ns, self._last_ns = 2**64, 0

    def observe(self, calls: Calls) -> None:
        for arguments, target in zip(calls.arguments, calls.targets, strict=True):
            texts = {name: as_text(value) for name, value in arguments.items()}
            self._calls += 1
            tokens_in, self._tokens_out = JudgeRequest(self._config, texts).likely_tokens()
            self._tokens_in += tokens_in
            if target.end_ns:
                self._first_ns = min(self._first_ns, target.end_ns)
                self._last_ns = max(self._last_ns, target.end_ns)

    def report(self) -> Spend | None:
        if not self._calls:
            return None
        tokens_in, tokens_out = self._tokens_in // self._calls, self._tokens_out
        period_ns, limits = max(0, self._last_ns - self._first_ns), self._config.limits
        caps = [limits.calls, limits.tokens and limits.tokens // (tokens_in + tokens_out)]
        return Spend(
            seconds_seen=period_ns / 1e9,
            calls_a_day=round((self._calls - 1) * self._share * _DAY_NS / period_ns) if period_ns else None,
            affordable_calls=min((cap for cap in caps if cap is not None), default=None),
            tokens_a_call=tokens_in + tokens_out,
            cost_of_a_call=self._config.cost(tokens_in, tokens_out),
        )
