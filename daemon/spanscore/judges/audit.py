"""Audits of a student: its guesses that the model checks, and the test that stops it if it drifts. Pure."""

import math
from typing import NamedTuple

from msgspec import Struct

from spanscore.tasks.scores import BY_STUDENT, Judged

_CLEAR = 7.0
"""The log-likelihood ratio at which a student stops: odds of about 1,000 to 1."""


class Guess(Struct, frozen=True):
    """A student's confident answer to a call that is still sent to the model."""

    student: str
    """The digest of its file."""
    agreement: float
    """The agreement with the model that the student's file claims."""
    label: str
    score: float
    audit_rate: float | None
    """The probability with which it was audited. None while the student is stopped."""


def students_answer(label: str, score: float) -> Judged:
    return Judged(score, label, metadata=BY_STUDENT)


class Audits(NamedTuple):
    student: str
    agreement: float
    agreed: bytes
    """A 1 or a 0 for each audit, in order."""


class Drift(NamedTuple):
    """A CUSUM test for whether a student disagrees with the model clearly more often than its file claims."""

    student: str = ""
    evidence: float = 0.0

    def stops(self, student: str) -> bool:
        return student == self.student and self.evidence >= _CLEAR

    def after(self, audits: Audits) -> "Drift":
        stated = min(max(1 - audits.agreement, 0.01), 0.5)
        higher = min(max(3 * stated, stated + 0.05), (1 + stated) / 2)
        steps = math.log(higher / stated), math.log((1 - higher) / (1 - stated))
        evidence = self.evidence if audits.student == self.student else 0.0
        for agreed in audits.agreed:
            was_stopped, evidence = evidence >= _CLEAR, min(max(0.0, evidence + steps[agreed]), 2 * _CLEAR)
            if was_stopped != (evidence >= _CLEAR):  # Changing back takes as much evidence again.
                evidence = 0.0 if was_stopped else 2 * _CLEAR
        return Drift(audits.student, evidence)
