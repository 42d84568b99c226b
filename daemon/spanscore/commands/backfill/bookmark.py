"""Format 1 of a backfill's state file, and the digest that ties it to one request.

These names are in users' files: add fields with defaults, and never rename one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from pydantic import BaseModel
from xxhash import xxh3_64_hexdigest

from spanscore.config.load import Config
from spanscore.sources.output_files import replacing
from spanscore.tasks.plan import Plan
from spanscore.util.errors import BadInput

_FORMAT = 1
_ALWAYS_DIGESTED = """
    scope filter sample always seed incomplete group_by max_groups evaluators use name variables when each
    path default value members pick otlp kafka file phoenix langfuse endpoint protocol headers tls compression
    timeout max_request_size log_records feedback_attributes ca_file cert_file key_file key_password topic
    cluster brokers sasl mechanism username password oauth token_url client_id client_secret api_key
    wait_for_span public_key secret_key environment trace_quiet trace_idle trace_max_age session_idle
    session_max_age max_spans max_size max_memory max_disk
"""
"""Any other setting counts only where it is written, so that adding one to spanscore changes no digest."""


class StoredPeriod(Struct, frozen=True):
    since: int
    until: int | None


class StoredRange(Struct, frozen=True):
    topic: str
    partition: int
    start: int
    end: int


class _Envelope(Struct, frozen=True, kw_only=True):
    format: int = _FORMAT


class Bookmark(_Envelope, frozen=True):
    """How far a backfill has got, as its state file holds it."""

    request: str
    """The digest of the options and the config, from `digest_of`."""
    period: StoredPeriod
    records: int
    """The number of records in the whole range."""
    left: list[StoredRange]
    """The offsets whose spans are still to be delivered."""
    taken: dict[str, int] = {}
    """How much of --limit each of a task's evaluators has used."""
    closed_before: dict[str, int] = {}
    """The traces and sessions that closed before these times have been delivered."""

    def save(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(msgspec.json.encode(self))


def read_bookmark(path: Path, request: str) -> Bookmark | None:
    fix = "delete it, or choose another --state"
    try:
        content = path.read_bytes()
        if (found := msgspec.json.decode(content, type=_Envelope).format) != _FORMAT:
            raise BadInput(f"{path}: its format is {found}, and this version reads {_FORMAT}; delete it")
        bookmark = msgspec.json.decode(content, type=Bookmark)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise BadInput(f"{path} is not the state of a backfill; {fix}") from None
    if bookmark.request != request:
        raise BadInput(f"{path} is of a backfill with other options or tasks; {fix}")
    return bookmark


def digest_of(config: Config, plan: Plan, options: Sequence[object]) -> str:
    """Changes with whatever would make the part already done differ from the rest."""
    settings, kafka = config.settings, config.kafka()
    asked = [*options, kafka.brokers, kafka.topics]
    tasks = {name: _as_json(task) for name, task in settings.tasks.items()}
    sections = [_as_json(settings.sinks), _as_json(settings.windows)]
    sections += [*kafka.log_topics, *(rule.model_dump_json(exclude_unset=True) for rule in settings.fields)]
    versions = [binding.origin.version for binding in plan.bindings()]
    return xxh3_64_hexdigest(msgspec.json.encode([asked, tasks, versions, sections]))


def _as_json(section: BaseModel) -> str:
    return section.model_dump_json(exclude=_left_out(section))


def _left_out(value: object) -> dict[Any, Any]:
    """The settings that do not count towards the digest, in the form of pydantic's `exclude`."""
    if isinstance(value, BaseModel):
        counted = value.model_fields_set.union(_ALWAYS_DIGESTED.split())
        return {name: _left_out(part) if name in counted else True for name, part in value}
    parts = value.items() if isinstance(value, dict) else enumerate(value if type(value) is tuple else ())
    return {key: _left_out(part) for key, part in parts}
