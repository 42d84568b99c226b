"""Reads what a worker wrote, trusting none of it. Being JSON, whatever decodes can be sent on as JSON."""

from contextlib import suppress

import msgspec

from spanscore.spans.values import nests_deeper
from spanscore_sandbox.mailbox import Mailbox
from spanscore_sandbox.protocol import MAX_OUTCOME_BYTES, MAX_SCORES, Loaded, dropped_metadata
from spanscore_sandbox.results import Failure, Outcome, Result

_MAX_DEPTH = 100
_TOO_SHORT_TO_HARM = 2 * _MAX_DEPTH
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_ERROR_TYPES = frozenset({"exception", "refused", "memory", "bad_result"})

_decode_outcome = msgspec.json.Decoder(Outcome).decode


def read_loaded(mailbox: Mailbox) -> Loaded | None:
    with suppress(*_UNREADABLE):
        return msgspec.json.decode(mailbox.reply()[:MAX_OUTCOME_BYTES], type=Loaded)
    return None


def read_outcomes(mailbox: Mailbox, calls: int) -> list[Outcome]:
    """The calls' outcomes, up to the first that cannot be read."""
    reply = mailbox.reply()
    lines = reply.split(b"\n", calls)[:-1]
    distinct = bounded = list(dict.fromkeys(lines))  # Equal outcomes become one object.
    if lines and max(map(len, distinct)) > _TOO_SHORT_TO_HARM:
        bounded = [line if len(line) <= _TOO_SHORT_TO_HARM else _bounded(line) for line in distinct]
    outcomes: list[Outcome] = []
    with suppress(*_UNREADABLE):
        outcomes.extend(map(_decode_outcome, bounded))
    if b'"type"' in reply or b"\\u" in reply:  # A failure may be among them.
        for index, outcome in enumerate(outcomes):
            if len(outcome) != 1 or outcome[0].error:
                outcomes[index] = tuple(map(_with_known_error, outcome))
    if len(distinct) == len(lines):
        return outcomes
    if len(outcomes) < len(distinct):
        del lines[lines.index(distinct[len(outcomes)]) :]
    return list(map(dict(zip(distinct, outcomes, strict=False)).__getitem__, lines))


def read_seconds(mailbox: Mailbox, calls: int, at_most: float) -> list[float]:
    seconds: list[float] = mailbox.seconds[:calls].tolist()  # type: ignore[assignment]
    if not seconds or (sum(seconds) <= at_most and min(seconds) >= 0):  # NaN fails too.
        return seconds
    return [at_most / calls] * calls


def _bounded(line: bytes) -> bytes:
    """The line with any metadata that nests too deep left out. Empty if it is too large or unreadable."""
    if len(line) > MAX_OUTCOME_BYTES:
        return b""
    if line.count(b"[") + line.count(b"{") <= _MAX_DEPTH:
        return line
    try:
        outcome = _decode_outcome(line)
    except _UNREADABLE:
        return b""
    if len(outcome) > MAX_SCORES:
        return b""
    return msgspec.json.encode(list(map(_shallow, outcome)))


def _with_known_error(result: Result) -> Result:
    """An error's type becomes a metric's label, so a worker cannot make one up, nor send a score with it."""
    if result.error is None:
        return result
    kind = result.error.type if result.error.type in _ERROR_TYPES else "bad_result"
    return Result(name=result.name, error=Failure(kind, result.error.message))


def _shallow(result: Result) -> Result:
    if not nests_deeper(result.metadata, _MAX_DEPTH):
        return result
    return msgspec.structs.replace(result, metadata=dropped_metadata("it is nested too deep"))
