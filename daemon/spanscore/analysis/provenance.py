"""Works out from a score's id what its line does not record: the binding that gave it, and its subject."""

from contextlib import suppress
from typing import cast

from spanscore.analysis.score_lines import Score
from spanscore.spans.subject import Scope, Target
from spanscore.tasks.scores import Origin
from spanscore.tasks.selection import item_identity
from spanscore_sandbox.results import Result


def is_score_of(score: Score, binding: str, subject: bytes) -> bool:
    """Whether that binding gave it, as a success, to the subject with that identity."""
    origin = Origin(cast(Scope, score.scope), score.task, binding, score.evaluator, score.version)
    name = None if score.name == binding else score.name.removeprefix(f"{binding}.")
    target = Target(subject if score.item is None else item_identity(subject, score.item))
    return origin.score_id(target, Result(name=name)) == score.id


def binding_of(score: Score) -> str | None:
    """None for a session or a row, whose identity is not in its line."""
    with suppress(ValueError, OverflowError):
        span_id = score.span_id if score.scope == "span" else None
        subject = bytes.fromhex((score.trace_id or "") + (span_id or ""))
        for binding in (score.evaluator, score.name, score.name.partition(".")[0]):
            if is_score_of(score, binding, subject):
                return binding
    return None
