"""Finds the user's question and the final answer of a trace, or of an agent or a chain in it."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice, takewhile
from operator import attrgetter

from spanscore.spans import chat, steps
from spanscore.spans.conventions.claude_code import is_housekeeping
from spanscore.spans.dumps import read_dump
from spanscore.spans.evidence import Evidence, Unread, is_piece_of, is_prose, words_in
from spanscore.spans.kinds import span_kind
from spanscore.spans.leaves import Side
from spanscore.spans.messages import pick, read_message
from spanscore.spans.missing import MAP_IT
from spanscore.spans.span import Span
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text
from spanscore.spans.view import SpanView
from spanscore.windows.tree import Tree

_SPEAKING = (*steps.TALKERS, "LLM")
_NEAREST = 4
_END = attrgetter("end_ns")
_GIVES_WAY = (Unread.EMPTY, Unread.MASKED, Unread.NO_WORDS)
_OF_DUMPS = (Unread.EMPTY, Unread.NO_WORDS, Unread.UNDECIDED)
_DECISIVE = (Unread.UNDECIDED, Unread.PENDING, Unread.MASKED, Unread.ERROR)
_UNDELIVERED = "the application failed, so the model's reply may not have reached the user"


class Dialogue:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.sources: dict[Side, Span] = {}
        """The span whose input or output was read for the question or the answer."""
        self.reasons: dict[Side, str] = {}
        """Why the question or the answer is missing, where the cause is not in a model call."""
        self._spoken: dict[Span | None, bool] = {None: True}

    @property
    def final_call(self) -> Span | None:
        return _last_to_end(self._spoken_calls or list(self._tree.steps("LLM")))

    def question(self) -> Value:
        root = self._tree.root
        if len(self._tree.spans) == 1 and span_kind(root) == "LLM":
            return root.field("input")
        said = self._read(root, "input")
        if said and said not in _GIVES_WAY:
            return self._settled(root, "input", said)
        first = next(iter(self._spoken_calls), None)
        asked = first and self._tree.steps("LLM").field(first, "input")
        for span in self._inner_talkers(first if asked else None):
            if type(words := self._read(span, "input")) is str and words:
                return self._settled(span, "input", words)
        if first and asked:
            return self._question_in(asked, first) or asked
        later = (call.field("input") for call in self._spoken_calls)
        return next(filter(None, later), None) or self._settled(root, "input", said)

    def answer(self) -> Value:
        """Never an earlier reply, nor one that the application failed to deliver or replaced."""
        root = self._tree.root
        if len(self._tree.spans) == 1 and span_kind(root) == "LLM":
            return self._reply(root)
        said = None if root.parent_id and self._goes_on_after(root) else self._read(root, "output")
        if said and said is not Unread.EMPTY:
            return self._settled(root, "output", said)
        last = self.final_call if self._spoken_calls else None
        around = self._inner_talkers(last) if last else self._last_talkers()
        has_failed = last is not None and root.status_code == "ERROR" and root is not last
        for span in around:
            if has_failed:
                break
            words = self._read(span, "output")
            if (type(words) is str and words) or words in _DECISIVE:
                return self._settled(span, "output", words)
            has_failed = last is not None and span.status_code == "ERROR"
        if last is None:
            return self._settled(root, "output", said)
        if has_failed and last.field("output") is not None:
            self.reasons["output"] = _UNDELIVERED
        return None if has_failed else self._reply(last)

    def words_of(self, span: Span, side: Side) -> Value:
        """An agent's or a chain's own input or output, read by the calls beneath it."""
        words = self._words(span, side)
        if words is Unread.EMPTY and span.status_code != "ERROR" and (call := self._call_under(span, side)):
            return self._reply(call) if side == "output" else self._tree.steps("LLM").field(call, side)
        return words if type(words) is str else None

    def _goes_on_after(self, root: Span) -> bool:
        """A span that only stands in for the root may be followed by others, as one agent is by the next."""
        last = self.final_call
        return last is not None and last.start_ns >= root.end_ns and root not in self._tree.lineage(last)

    def _settled(self, span: Span, side: Side, words: str | Unread | None) -> Value:
        self.sources[side] = span
        if isinstance(words, Unread):
            self.reasons[side] = f"{words.value}: {MAP_IT}" if words in _OF_DUMPS else words.value
            return None
        return words

    def _read(self, span: Span, side: Side) -> str | Unread | None:
        """JSON on an inner chain is a framework's state. On the root or an agent it may be the answer."""
        is_root = span is self._tree.root
        kind = span_kind(span)
        if kind == "LLM":
            return None
        if kind not in steps.TALKERS and not (is_root and kind == "TOOL" and self._tree.steps("LLM")):
            return span.field(side)  # type: ignore[no-any-return]
        return self._words(span, side, is_state=not is_root and kind != "AGENT" and bool(self._spoken_calls))

    def _words(self, span: Span, side: Side, *, is_state: bool = False) -> str | Unread | None:
        if span.rules and (span.mapped(side) is not None or span.mapped("messages")):
            return span.field(side)  # type: ignore[no-any-return]
        if (recorded := steps.recorded(span, side, span_kind(span))) is None:
            return None
        if side == "output" and span.status_code == "ERROR" and self._is_an_error(span, recorded):
            return Unread.ERROR
        return words_in(recorded, side, lambda: self._evidence(span, side), is_state=is_state)

    def _is_an_error(self, span: Span, recorded: Value) -> bool:
        failed = [each for each in (span, self._call_under(span, "output")) if each]
        errors = [each.field("status_message") for each in failed]
        errors += [
            event["attributes"].get("exception.message")
            for each in failed
            for event in each.events("exception")
        ]
        return type(recorded) is str and any(
            type(error) is str and error and error.endswith(recorded) for error in errors
        )

    def _evidence(self, span: Span, side: Side) -> Evidence:
        calls, call = self._tree.steps("LLM"), self._call_under(span, side)
        if call is None:
            return Evidence(None, lambda _: False, lambda text: text in self._produced)

        def explains(text: str) -> bool:
            return text in self._produced or text in call.once(_transcript)

        if side == "input":
            asked = calls.field(call, side) or self._relayed(call, span, side)
            return Evidence(asked, lambda text: text in call.once(_transcript), explains)
        said, arguments = self._reply(call), None
        if said is None and calls.field(call, "finish_reason") == "tool_calls":
            arguments = pick((calls.field(call, "tool_calls") or [None])[-1], "arguments")
            tool = self._last_tool
            said = (
                self._tree.steps("TOOL").field(tool, side)
                if tool and tool.start_ns >= call.start_ns
                else None
            )
        elif said is None and not chat.has_failed(call):
            said = self._relayed(call, span, side)
        return Evidence(said, lambda text: text in self._produced, explains, arguments)

    def _relayed(self, call: Span, outer: Span, side: Side) -> str | None:
        """For a call with no content, the plain text of the nearest agent or chain around it."""
        between = takewhile(lambda span: span is not outer, islice(self._tree.lineage(call), _NEAREST))
        texts = (span.field(side) for span in between if span_kind(span) in steps.TALKERS)
        return next((text for text in texts if text and not read_dump(text)), None)

    def _reply(self, call: Span) -> Value:
        """The call's text, unless it only leads up to a tool call."""
        calls = self._tree.steps("LLM")
        if len(calls[call]) == 1 and not call.rules:
            return chat.answer_text(call)
        text = calls.field(call, "output")
        return None if text is None or any(map(_asks_for_tools, calls[call])) else text

    def _call_under(self, span: Span, side: Side) -> Span | None:
        if span is self._tree.root:
            calls = self._tree.steps("LLM") if span_kind(span) == "TOOL" else self._spoken_calls
            return next(iter(calls), None) if side == "input" else self.final_call
        return self._first_and_last.get(span, {}).get(side)

    def _inner_talkers(self, call: Span | None) -> list[Span]:
        """The agents and chains between the root and the call, outermost first. Without a call, all."""
        spans = reversed(list(self._tree.lineage(call))) if call else self._tree.spans
        return [
            span
            for span in spans
            if self._is_spoken(span) and span is not self._tree.root and span is not call
        ]

    def _last_talkers(self) -> list[Span]:
        said = (
            span
            for span in self._tree.spans
            if self._is_spoken(span) and type(words := self._read(span, "output")) is str and words
        )
        return [*self._inner_talkers(last), last] if (last := _last_to_end(said)) else []

    def _question_in(self, prompt: str, first: Span) -> str | None:
        """A prompt may be a template around the question, which another step was given by itself."""
        last = self.final_call
        earlier = [span for span in self._tree.spans if span.start_ns <= first.start_ns]
        searches = [span for span in earlier if span_kind(span) == "RETRIEVER"]
        for span in (
            *searches,
            *self._inner_talkers(last),
            *(span for span in earlier if self._is_spoken(span)),
        ):
            words = self._read(span, "input")
            if type(words) is str and is_prose(words) and is_piece_of(prompt, words):
                return words
        return None

    def _is_spoken(self, span: Span) -> bool:
        """Whatever is said beneath another kind, such as a tool or a guardrail, is not said to the user."""
        known, path = self._spoken, []
        current: Span | None = span
        while current not in known and current:
            path.append(current)
            current = self._tree.parents[current]
        talks = known[current]
        for each in reversed(path):
            talks = known[each] = talks and span_kind(each) in _SPEAKING
        return talks

    @cached_property
    def _spoken_calls(self) -> list[Span]:
        return [
            call for call in self._tree.steps("LLM") if self._is_spoken(call) and not is_housekeeping(call)
        ]

    @cached_property
    def _last_tool(self) -> Span | None:
        return _last_to_end(self._tree.steps("TOOL"))

    @cached_property
    def _first_and_last(self) -> dict[Span, dict[Side, Span]]:
        """For each span, the first and the last call beneath it, leaving out those made by tools."""
        calls = self._tree.steps("LLM")
        found: dict[Span, dict[Side, Span]] = {}
        for span, parent in reversed(self._tree.parents.items()):
            if span in calls or span in calls.repeats:
                call = calls.repeats.get(span, span)
                _widen(found.setdefault(span, {}), {"input": call, "output": call})
            if parent and span in found and span_kind(span) in _SPEAKING:
                _widen(found.setdefault(parent, {}), found[span])
        return found

    @cached_property
    def _produced(self) -> set[str]:
        """Every reply, tool's argument and result, and document."""
        produced: list[Value] = []
        for span in self._tree.spans:
            kind = span_kind(span)
            if kind in ("LLM", "TOOL"):
                produced.append(span.field("output"))
            for call in span.field("tool_calls") or () if kind == "LLM" else ():
                produced += call["arguments"].values() if type(call["arguments"]) is dict else ()
            produced += [document["content"] for document in span.field("documents") or ()]
        return {text.strip().rstrip(".…") for text in produced if type(text) is str}


def _asks_for_tools(call: Span) -> bool:
    if call.rules and (mapped := call.mapped("tool_calls")) is not None:
        return bool(mapped)
    return bool(call.field("finish_reason") == "tool_calls" or call.field("tool_calls"))


def _transcript(call: SpanView) -> str:
    prompt = chat.prompt_of(call)
    messages = [read_message(raw) for raw in (prompt.messages if prompt else ())]
    texts = [message.text for message in messages] + [r.text for message in messages for r in message.results]
    return "\n".join(filter(None, [*texts, as_text(prompt and prompt.instructions)]))


def _widen(ends: dict[Side, Span], others: dict[Side, Span]) -> None:
    first, last = others["input"], others["output"]
    if not ends or first.start_ns <= ends["input"].start_ns:
        ends["input"] = first
    if "output" not in ends or last.end_ns > ends["output"].end_ns:
        ends["output"] = last


def _last_to_end(spans: Iterable[Span]) -> Span | None:
    return max(reversed(list(spans)), key=_END, default=None)
