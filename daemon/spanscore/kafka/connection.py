"""aiokafka's connection to one broker, with the changes for which it has no option."""

import asyncio
from typing import Any

from aiokafka import conn

failures: dict[tuple[str, int], Exception] = {}
"""Why the latest attempt on each host and port failed, if it did. aiokafka only logs that."""


class Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    async def connect(self) -> Any:
        try:
            streams = await super().connect()
        except Exception as error:
            failures[self.host, self.port] = error
            raise
        failures.pop((self.host, self.port), None)
        return streams

    def send(self, *arguments: Any, **options: Any) -> Any:
        self._notice_if_closed()
        return super().send(*arguments, **options)

    def close(self, *arguments: Any, **options: Any) -> Any:
        """At once. A TLS connection would wait for the broker's farewell, for up to 30 s."""
        writer = self._writer
        closed = super().close(*arguments, **options)
        if writer:
            writer.transport.abort()
        return closed and asyncio.shield(closed)  # Or a caller that gives up would cancel it for all others.

    def _send_sasl_token(self, *arguments: Any, **options: Any) -> Any:
        self._notice_if_closed()
        return super()._send_sasl_token(*arguments, **options)

    def _notice_if_closed(self) -> None:
        """uvloop answers a write to a closed socket with a RuntimeError, which aiokafka takes to be fatal."""
        if self._writer and self._writer.is_closing():
            self.close(reason=conn.CloseReason.CONNECTION_BROKEN)


conn.AIOKafkaConnection = Connection
