"""The shape of a trace. Nothing here recurses, and no loop of parents can trap it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from spanscore.spans.span import Span


class Tree:
    def __init__(self, spans: Iterable[Span]) -> None:
        ordered = sorted(spans, key=lambda span: (span.start_ns, span.end_ns, span.span_id))
        self.parents: dict[Span, Span | None] = {}
        """Each span comes after its parent. A top span has None."""
        ids = {span.span_id for span in ordered}
        tops: list[Span] = []
        children: dict[bytes, list[Span]] = defaultdict(list)
        for span in ordered:
            parent = span.parent_id
            (children[parent] if parent in ids else tops).append(span)
        tops.sort(key=lambda span: (bool(span.parent_id), not span.has_remote_parent))
        for top in tops + ordered:
            self._descend(top, children)
        self.root = next(iter(self.parents))
        self.spans = sorted(self.parents, key=lambda span: span.start_ns)
        """In start order. Where clocks are too coarse to tell, in the order of the tree."""

    def lineage(self, span: Span) -> Iterator[Span]:
        """The span, its parent, and so on up."""
        current: Span | None = span
        while current:
            yield current
            current = self.parents[current]

    def _descend(self, top: Span, children: dict[bytes, list[Span]]) -> None:
        stack: list[tuple[Span, Span | None]] = [(top, None)]
        while stack:
            span, parent = stack.pop()
            if span not in self.parents:
                self.parents[span] = parent
                stack += [(child, span) for child in reversed(children.get(span.span_id, ()))]
