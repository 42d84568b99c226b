"""Where an interrupted backfill goes on."""

from pathlib import Path

import msgspec

from spanscore.sources.period import Period
from spanscore.sources.score_files import replacing
from spanscore.sources.topics import OffsetRange
from spanscore.spans.subject import Scope
from spanscore.util.errors import BadInput

_FORMAT = 1


class _Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format: int = _FORMAT


class Bookmark(_Versioned, frozen=True):
    """All that came before `left` has been delivered."""

    request: str
    """A digest of what was asked for."""
    period: Period
    records: int
    """In the whole range."""
    left: list[OffsetRange]
    taken: dict[str, int] = {}
    """How much of --limit each entry has used."""
    closed_before: dict[Scope, int] = {}
    """The traces and sessions that closed before these times have been delivered."""

    def save(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(msgspec.json.encode(self))


def read_bookmark(path: Path, request: str) -> Bookmark | None:
    try:
        content = path.read_bytes()
        if (found := msgspec.json.decode(content, type=_Versioned).format) != _FORMAT:
            raise BadInput(f"{path}: its format is {found}, and this version reads {_FORMAT}; delete it")
        bookmark = msgspec.json.decode(content, type=Bookmark)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise BadInput(
            f"{path} is not the state of a backfill; delete it, or choose another --state"
        ) from None
    if bookmark.request != request:
        raise BadInput(
            f"{path} is of a backfill with other options or tasks; delete it, or choose another --state"
        )
    return bookmark
