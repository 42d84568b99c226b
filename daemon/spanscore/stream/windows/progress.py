"""How far one source partition has been routed. It is that partition's checkpoint."""

import time
from collections.abc import Sequence

from aiokafka import ConsumerRecord
from msgspec import field

from spanscore.spans.otlp import SpanGroup
from spanscore.stream.windows.formats import Versioned
from spanscore.windows.gaps import NOTHING, Coverage, Gaps, widened
from spanscore.windows.items import Item, Mark
from spanscore.windows.log_time import LogTime
from spanscore.windows.routing import Routing


def now_ms() -> int:
    return time.time_ns() // 10**6


class Progress(Versioned):
    fanout: int
    time: LogTime = field(default_factory=LogTime)
    gaps: Gaps = field(default_factory=dict)
    blind: bool = False
    """Records before the next one were lost."""

    def route(
        self, records: Sequence[ConsumerRecord], skimmed: Sequence[list[SpanGroup]], routing: Routing
    ) -> list[Item]:
        """`skimmed` stands side by side with the records."""
        stamps = self.time.stamp_all([record.timestamp for record in records], now_ms())
        self._sees(stamps[0])
        items: list[Item] = []
        last_left_out = 0
        for record, groups, stamp in zip(records, skimmed, stamps, strict=True):
            before = routing.not_sampled
            items += routing.items_of(groups, stamp, record.offset)
            if routing.not_sampled > before:
                last_left_out = max(last_left_out, stamp)
        if last_left_out:
            self.left_out(routing.coverage, last_left_out)
        return items

    def caught_up(self, at: int) -> None:
        self.time.caught_up(at)
        self._sees(at)

    def left_out(self, coverage: Coverage, until: int) -> None:
        self.gaps = widened(self.gaps, {coverage: until})

    def mark(self, offset: int) -> Mark:
        return Mark(self.time.floor, offset, self.gaps)

    def _sees(self, at: int) -> None:
        if self.blind:
            self.blind = False
            self.left_out(NOTHING, at)
