"""Structured logs on stderr. They never hold span content or a secret."""

import logging
import sys
import time

import structlog
from structlog.typing import EventDict, Processor

_QUIET_SECONDS = 30


def configure_logs(level: str = "info", style: str = "plain") -> None:
    """`plain` is for a command. The daemon passes its `log.format`."""
    as_text = style == "text" or (style == "auto" and sys.stderr.isatty())
    renderer: Processor = structlog.processors.JSONRenderer()
    if as_text:
        renderer = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), pad_level=False, sort_keys=False)
    stamped: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if as_text else "iso", utc=not as_text),
    ]
    structlog.configure(
        [structlog.stdlib.filter_by_level, *stamped, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler()
    handler.addFilter(_is_not_abandoned_request)
    handler.addFilter(_WithoutRepeats())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamped, structlog.stdlib.add_logger_name],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,  # The prettier ones print local variables.
                _as_sentence if style == "plain" else renderer,
            ],
        )
    )
    # Libraries stay at warnings whatever the level: aiokafka's debug lines quote whole records.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("aiokafka").setLevel(logging.ERROR)  # It warns of every ordinary rebalance.
    logging.getLogger("aiokafka.cluster").setLevel(logging.CRITICAL)  # We report missing topics ourselves.
    logging.getLogger("spanscore").setLevel(level.upper())


def _as_sentence(_logger: object, _method: str, event: EventDict) -> str:
    del event["timestamp"]
    sentence, traceback = f"{event.pop('level')}: {event.pop('event')}", event.pop("exception", None)
    details = ", ".join(f"{key}: {value}" for key, value in event.items() if value is not None)
    return sentence + (f" ({details})" if details else "") + (f"\n{traceback}" if traceback else "")


def _is_not_abandoned_request(record: logging.LogRecord) -> bool:
    """aiokafka goes on with a commit that we gave up on. Its failure is already counted, and is no news."""
    error = record.exc_info and record.exc_info[1]
    return not (record.name == "asyncio" and type(error).__module__ == "aiokafka.errors")


class _WithoutRepeats(logging.Filter):
    """Mutes a library's repeated lines. Some log each retry, ten times a second while a broker is away."""

    def __init__(self) -> None:
        super().__init__()
        self._last_shown: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("spanscore"):
            return True
        place, now = (record.pathname, record.lineno), time.monotonic()
        if place in self._last_shown and now - self._last_shown[place] < _QUIET_SECONDS:
            return False
        self._last_shown[place] = now
        return True
