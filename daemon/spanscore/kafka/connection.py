"""Changes to aiokafka's connections, for which it has no option."""

from collections.abc import Callable
from typing import Any

from aiokafka.conn import AIOKafkaConnection, CloseReason


def mend_connections() -> None:
    AIOKafkaConnection.send = _unless_closed(AIOKafkaConnection.send)
    AIOKafkaConnection._send_sasl_token = _unless_closed(AIOKafkaConnection._send_sasl_token)


def _unless_closed(send: Callable[..., Any]) -> Callable[..., Any]:
    """uvloop answers a write to a closed socket with a RuntimeError, which aiokafka takes to be fatal."""

    def checked(connection: AIOKafkaConnection, *arguments: Any, **options: Any) -> Any:
        if connection._writer and connection._writer.is_closing():
            connection.close(reason=CloseReason.CONNECTION_BROKEN)  # So `send` reports a lost connection.
        return send(connection, *arguments, **options)

    return checked
