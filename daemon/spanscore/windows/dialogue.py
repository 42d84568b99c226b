"""Finds the user's question, the final answer and the model calls among a trace's spans."""

from collections import Counter
from functools import cached_property

from spanscore.spans.kinds import span_kind
from spanscore.spans.span import Span
from spanscore.spans.subject import Value
from spanscore.windows.tree import Tree

_TALKERS = ("AGENT", "CHAIN", "LLM", "UNKNOWN", None)
"""Whatever is said beneath another kind, such as a tool or a guardrail, is not said to the user."""


class Dialogue:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._kinds = {span: span_kind(span) for span in tree.spans}

    @cached_property
    def calls(self) -> list[Span]:
        """Each model call once: a framework and an SDK may both record it, one span inside the other."""
        models = [span for span in self._tree.spans if self._kinds[span] == "LLM"]
        told = [span for span in models if span.status_code == "ERROR" or _has_content(span)] or models
        wrappers = {self._tree.parents[span] for span in told}
        return [span for span in told if span not in wrappers]

    @cached_property
    def final_call(self) -> Span | None:
        return _last_to_end([span for span in self.calls if span in self._talkers] or self.calls)

    def question(self) -> Value:
        if (said := self._tree.root.field("input")) is not None and said != "":
            return said
        found = (self._words(span, "input") for span in self._tree.spans if span in self._talkers)
        return next(filter(None, found), said)

    def answer(self) -> Value:
        """Never an earlier reply: where the last call failed or asked for a tool, there is no answer."""
        if (said := self._tree.root.field("output")) is not None and said != "":
            # Strands ends the root's copy of the reply with a newline.
            call = self.final_call if isinstance(said, str) and said.endswith("\n") else None
            return said[:-1] if call and call.field("output") == said[:-1] else said
        last = self.final_call
        if last not in self._talkers:
            last = _last_to_end([span for span in self._talkers if self._words(span, "output")])
        for span in reversed(list(self._tree.lineage(last))) if last else ():
            if not span.field("tool_calls") and (words := self._words(span, "output")):
                return words
        return last.field("output") if last and not last.field("tool_calls") else said

    def total(self, field: str) -> int | None:
        """A span's count stands only where none beneath it has one, since parents repeat their children's."""
        beneath: Counter[Span | None] = Counter()
        aside = 0
        for span, parent in reversed(self._tree.parents.items()):
            count = beneath[span] if span in beneath else span.field(field)
            if count is None:
                continue
            if parent and self._kinds[parent] == "LLM" and self._kinds[span] in ("TOOL", "AGENT"):
                aside += count  # A tool that ran during a call made calls of its own.
                beneath[None] += 0
            else:
                beneath[parent] += count
        return beneath[None] + aside if None in beneath else None

    @cached_property
    def _talkers(self) -> dict[Span, None]:
        talkers: dict[Span, None] = {}
        for span, parent in self._tree.parents.items():
            if self._kinds[span] in _TALKERS and (parent is None or parent in talkers):
                talkers[span] = None
        return talkers

    def _words(self, span: Span, field: str) -> Value:
        """JSON on an inner chain is a framework's state. From a model or an agent it is what was said."""
        value = span.field(field)
        is_state = isinstance(value, str) and value.startswith(("{", "["))
        return None if is_state and self._kinds[span] not in ("LLM", "AGENT") and self.calls else value


def _has_content(span: Span) -> bool:
    return any(span.field(name) for name in ("output", "tool_calls", "input"))


def _last_to_end(spans: list[Span]) -> Span | None:
    return max(reversed(spans), key=lambda span: span.end_ns, default=None)
