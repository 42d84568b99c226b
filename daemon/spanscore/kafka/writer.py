"""Writes to the daemon's own topics, trying until the broker has the record."""

from collections.abc import Sequence
from typing import Self

import structlog
from aiokafka.errors import KafkaError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from spanscore.config.kafka import Cluster
from spanscore.kafka.publisher import Publisher
from spanscore.throttle import Throttle

log = structlog.get_logger()


class Writer:
    """Connects at the first write. A retry may repeat a record, so readers must bear repeats."""

    def __init__(self, cluster: Cluster) -> None:
        self._publisher = Publisher(cluster)
        self._complaints = Throttle(per_second=1 / 30, burst=1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._publisher.aclose()

    async def write(
        self,
        topic: str,
        value: bytes,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> int:
        """Returns the record's offset, or raises TooLarge."""

        def complain(state: RetryCallState) -> None:
            if state.outcome and self._complaints.allows():
                cause = type(state.outcome.exception()).__name__
                log.error("a topic cannot be written; trying again", topic=topic, cause=cause)

        retrying = AsyncRetrying(
            retry=retry_if_exception_type((KafkaError, OSError)),
            wait=wait_random_exponential(multiplier=0.1, max=5),
            before_sleep=complain,
        )
        return await retrying(
            self._publisher.publish, topic, value, key=key, partition=partition, headers=list(headers)
        )
