"""The shape of a trace, and which of its spans record the same work. Nothing here recurses."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice, pairwise
from operator import attrgetter

from spanscore.spans import chat
from spanscore.spans.fields import shows_an_outcome
from spanscore.spans.kinds import span_kind
from spanscore.spans.span import Span
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_if_json

STEP_KINDS = ("LLM", "TOOL", "RETRIEVER")
"""The kinds of work that two instrumentations may both record."""

_MOST_COMPARISONS, _MOST_RECORDS = 20, 8
_NAME_PARTS = re.compile(r"[./: ]").split
_ORDER, _START = attrgetter("start_ns", "end_ns", "span_id"), attrgetter("start_ns")


class Tree:
    def __init__(self, spans: Iterable[Span], is_root: Callable[[Span], bool] | None = None) -> None:
        """`is_root` says which spans may stand in for a root that was not exported."""
        ordered = sorted(spans, key=_ORDER)
        self.parents: dict[Span, Span | None] = {}
        """Each span comes after its parent. A top span has None."""
        children: dict[bytes, list[Span]] = {span.span_id: [] for span in ordered}
        tops: list[Span] = []
        for span in ordered:
            children.get(span.message.parent_span_id, tops).append(span)
        if len(tops) > 1:
            tops.sort(key=lambda span: (bool(span.parent_id), not span.has_remote_parent))
        root = _stand_in(tops, ordered, children, is_root) if is_root and tops and tops[0].parent_id else None
        for top in tops + ordered:
            if top not in self.parents:
                self._descend(top, children)
        self.root = root or next(iter(self.parents))
        self.spans = sorted(self.parents, key=_START)
        """In start order. Where clocks are too coarse to tell, in the order of the tree."""
        self._steps: dict[str, Steps] = {}

    def steps(self, kind: str) -> "Steps":
        if kind not in self._steps:
            self._steps[kind] = Steps(self, kind)
        return self._steps[kind]

    def lineage(self, span: Span) -> Iterator[Span]:
        """The span, its parent, and so on up."""
        current: Span | None = span
        while current:
            yield current
            current = self.parents[current]

    def total(self, field: str) -> int | None:
        """Sums a token count over the calls. Another span's count is added only if none beneath has one."""
        calls = self.steps("LLM")
        counted: set[Span | None] = set()
        total = 0
        for span, parent in reversed(self.parents.items()):
            if span in calls or span in calls.repeats:
                count = calls.field(calls.repeats.get(span, span), field)
                total += (count or 0) if span in calls else 0
            else:
                count = None if span in counted else span.field(field)
                total += count or 0
            if count is not None or span in counted:
                counted.add(parent)
        return total if None in counted else None

    def _descend(self, top: Span, children: dict[bytes, list[Span]]) -> None:
        parents = self.parents
        stack: list[tuple[Span, Span | None]] = [(top, None)]
        while stack:
            span, parent = stack.pop()
            if span not in parents:
                parents[span] = parent
                for child in reversed(children[span.span_id]):
                    stack.append((child, span))


def _stand_in(
    tops: list[Span], spans: list[Span], children: dict[bytes, list[Span]], is_root: Callable[[Span], bool]
) -> Span | None:
    """The earliest and outermost match of `is_root`. Top spans that ran within it become its children."""
    root = min(filter(is_root, spans), key=lambda span: (span.start_ns, -span.end_ns), default=None)
    if root in tops and root and span_kind(root) not in STEP_KINDS:
        within = {
            top: None for top in tops if top is not root and root.start_ns <= top.start_ns <= root.end_ns
        }
        children[root.span_id] += within
        tops[:] = [top for top in tops if top not in within]
    return root


class Steps(dict[Span, list[Span]]):
    """A trace's model calls, tool calls or retrievals, each once and in start order.

    The key is the span that stands for the step, and its value all the spans that record it.
    """

    __slots__ = ("_kind", "repeats")

    def __init__(self, tree: Tree, kind: str) -> None:
        self.repeats: dict[Span, Span] = {}
        """For each other span of a step, the one that stands for it."""
        self._kind = kind
        parents, overlap, end = tree.parents, False, -1
        for span in tree.spans:
            if span_kind(span) == kind:
                self[span] = [span]
                overlap = overlap or span.start_ns < end or parents[span] in self
                end = span.end_ns
        if overlap:
            self._join_nested(parents)
        if len(self) > 1:
            overlap = overlap and any(before.end_ns > after.start_ns for before, after in pairwise(self))
            if kind == "LLM" and (overlap or len({span.message.name for span in self}) > 1):
                self._join_by_id(_response_id if overlap else _stated_id)
            if overlap:
                self._join_side_by_side()
            if kind == "LLM" and not all(map(shows_an_outcome, self)):
                self._drop_empty()

    def field(self, span: Span, name: str) -> Value:
        """From whichever of the step's spans has it, as when only one of them shows a tool call."""
        found = None
        for each in self[span]:
            if value := each.field(name):
                return value
            found = value if found is None else found
        return found

    def _join(self, kept: Span, other: Span) -> None:
        for span in self.pop(other):
            self[kept].append(span)
            self.repeats[span] = kept

    def _drop(self, kept: Span) -> None:
        for span in self.pop(kept):
            self.repeats.pop(span, None)

    def _join_nested(self, parents: dict[Span, Span | None]) -> None:
        around: dict[Span | None, Span | None] = {None: None}
        inside: dict[Span, list[Span]] = defaultdict(list)
        for span, parent in parents.items():
            outer = around[parent]
            if span in self and outer:
                inside[outer].append(span)
            around[span] = (
                span if span in self else outer if span_kind(span) in ("CHAIN", "UNKNOWN", None) else None
            )
        for outer, spans in reversed(inside.items()):
            inner = [self.repeats.get(span, span) for span in spans]
            self._join_around(outer, [span for span in dict.fromkeys(inner) if span in self])

    def _join_around(self, outer: Span, inner: list[Span]) -> None:
        if self._kind == "TOOL":
            if len(inner) == 1 and _agree(outer, inner[0], "tool_name"):
                self._join(outer, inner[0])
        elif self._kind == "RETRIEVER" and outer.field("documents") is not None:
            for span in inner:  # The outer one has merged or filtered what they found.
                self._join(outer, span)
        elif (
            inner and self._kind == "LLM" and all(_is_another_call(outer, span, len(inner)) for span in inner)
        ):
            return
        elif len(inner) == 1 and outer.status_code == "ERROR":
            self._join(outer, inner[0])
        elif len(inner) == 1 or (inner and self._kind == "LLM" and chat.reply_of(inner[-1]) is None):
            self._join(inner[-1], outer)
        else:
            self._drop(outer)

    def _join_by_id(self, id_of: Callable[[Span], str | None]) -> None:
        """Joins spans with one response id, but not one library's calls in turn: a cache may repeat an id."""
        latest: dict[str, Span] = {}
        for span, found in [(span, id_of(span)) for span in self]:
            twin = latest.get(found) if found else None
            if (
                twin
                and (_coincide(twin, span) or _library(twin) != _library(span))
                and _are_alike(twin, span)
            ):
                self._join(twin, span)
            elif found:
                latest[found] = span

    def _join_side_by_side(self) -> None:
        """Joins spans of two instrumentations that ran at the same time and agree in what they hold."""
        running: dict[Hashable, dict[Hashable, deque[Span]]] = defaultdict(lambda: defaultdict(deque))
        for span in list(self):
            library, traits = _library(span), _traits(span, self._kind)
            latest = (
                pair
                for trait in traits
                for pair in islice(reversed(running[trait].items()), _MOST_COMPARISONS)
            )
            twins = (self._twin(span, library, queue) for other, queue in latest if other != library)
            if twin := next(filter(None, twins), None):
                self._join(twin, span)
            else:
                for trait in traits:
                    running[trait][library].append(span)

    def _twin(self, span: Span, library: Hashable, earlier: deque[Span]) -> Span | None:
        while earlier and (
            earlier[0].end_ns < span.start_ns
            or len(self[earlier[0]]) >= _MOST_RECORDS
            or library in map(_library, self[earlier[0]])
        ):
            earlier.popleft()
        return next((each for each in islice(earlier, _MOST_COMPARISONS) if _are_twins(each, span)), None)

    def _drop_empty(self) -> None:
        """Drops a span with no outcome and no prompt, and joins one whose reply the next span only logs."""
        empty = [span for span in self if not any(map(_has_outcome, self[span]))]
        if not empty or len(empty) == len(self):
            return
        following = dict(pairwise(self))
        for span in empty:
            asked, after = self.field(span, "input"), following.get(span)
            if asked is None:
                self._drop(span)
            elif after and after.start_ns == after.end_ns and after.field("input") == asked:
                self._join(after, span)


def _is_another_call(outer: Span, inner: Span, siblings: int) -> bool:
    """Some libraries make the next call inside the one that asked for a tool, or a check inside any."""
    differs = not _agree(outer, inner, "input_tokens")
    if chat.finish_reason(outer) == "tool_calls":
        return differs or chat.finish_reason(inner) == "stop"
    return differs and siblings == 1 and not _agree(outer, inner, "output")


def _has_outcome(call: Span) -> bool:
    names = ("input_tokens", "output", "finish_reason")
    return any(call.field(name) is not None for name in names) or chat.reply_of(call) is not None


def _library(span: Span) -> Hashable:
    """Tells instrumentations apart, as far as a span can."""
    return re.sub(r"\d+", "", span.message.name), frozenset(key.partition(".")[0] for key in span.raw)


def _traits(span: Span, kind: str) -> list[Hashable]:
    """What a second record of the step would share with this one."""
    if kind == "TOOL":
        return [span.field("tool_name")]
    if kind == "RETRIEVER":
        return [repr([document["content"] for document in span.field("documents") or ()])]
    tokens, calls = span.field("input_tokens"), span.field("tool_calls")
    traits = [span.field("output"), calls and repr(calls), tokens and (tokens, span.field("output_tokens"))]
    return [trait for trait in (*traits, chat.has_failed(span)) if trait]


def _are_twins(first: Span, second: Span) -> bool:
    have_own_ids = _response_id(first) and _response_id(second)
    return (
        not have_own_ids
        and _coincide(first, second)
        and _are_alike(first, second, "input", "input_tokens", "model", "messages")
    )


def _coincide(first: Span, second: Span) -> bool:
    """Whether most of the shorter one ran during the other."""
    shared = min(first.end_ns, second.end_ns) - max(first.start_ns, second.start_ns)
    return 2 * shared >= min(first.end_ns - first.start_ns, second.end_ns - second.start_ns)


def _are_alike(first: Span, second: Span, *also: str) -> bool:
    return all(_agree(first, second, name) for name in ("output", "tool_calls", "output_tokens", *also))


def _agree(first: Span, second: Span, field: str) -> bool:
    """A value that one lacks agrees with any. A name may have a prefix or a version in one of them."""
    one, other = first.field(field), second.field(field)
    if one in (None, "") or other in (None, "") or one == other:
        return True
    if field == "messages":
        return bool(one[0]["role"] != other[0]["role"] or one[0]["content"] == other[0]["content"])
    if field == "tool_name":
        return one in _NAME_PARTS(other) or other in _NAME_PARTS(one)
    if field == "model":
        return bool(one.rpartition("/")[2] in other or other.rpartition("/")[2] in one)
    return bool(parse_if_json(one) == parse_if_json(other))


def _stated_id(span: Span) -> str | None:
    return _id(span.attribute("gen_ai.response.id"))


def _response_id(span: Span) -> str | None:
    reply = chat.reply_of(span)
    return _stated_id(span) or _id(reply and reply.id)


def _id(found: Value) -> str | None:
    """LangChain gives a response an id of its own."""
    return found if type(found) is str and not found.startswith(("run-", "lc_")) else None
