"""Format 1 of the overflow topics.

These names are on the wire: add fields with defaults at the end, and never rename or reorder one.
"""

from collections.abc import Iterable
from typing import Any, Self

from msgspec import Struct, msgpack

from spanscore.kafka.formats import Format
from spanscore.runtime.execution import Job, Known
from spanscore.tasks.records import StoredOrigin, StoredResult, StoredTarget
from spanscore.tasks.scores import Scores
from spanscore.tasks.selection import Calls, subject_identity

FORMAT = Format(1)


class StoredCalls(Struct):
    origin: StoredOrigin
    mapping: bytes
    """What the version hashes beside the evaluator, which may have changed by the time of the calls."""
    variables: list[str]
    when: tuple[str, tuple[str, ...]] | None
    """Its text, and the names that it may read."""
    arguments: list[dict[str, Any]]
    targets: list[StoredTarget]

    @classmethod
    def of(cls, calls: Calls, *, has_passed: bool) -> Self:
        binding, targets = calls.binding, list(map(StoredTarget.of, calls.targets))
        when = (binding.when.filter.text, binding.when.earlier) if binding.when and not has_passed else None
        variables = [variable.name for variable in binding.variables]
        return cls(
            StoredOrigin.of(binding.origin), binding.mapping, variables, when, calls.arguments, targets
        )


class CallsRecord(Struct):
    """A record of an evaluator's topic."""

    calls: list[StoredCalls]
    """The evaluator's own, and then those of the same task whose `when` waits for them."""
    known: dict[str, dict[bytes, list[StoredResult]]]
    """The earlier results that those read, by name and subject."""

    @classmethod
    def of(cls, job: Job) -> Self:
        subjects = {subject_identity(target) for calls in job.followers for target in calls.targets}
        known = {
            name: {
                subject: list(map(StoredResult.of, outcomes[subject]))
                for subject in subjects
                if subject in outcomes
            }
            for (_, name), outcomes in job.known.items()
        }
        return cls([StoredCalls.of(c, has_passed=c is job.calls) for c in (job.calls, *job.followers)], known)

    @classmethod
    def joined(cls, records: Iterable[Self]) -> Iterable[Self]:
        """Adds to each record the later ones that have the same bindings, as calls are cheaper together."""
        firsts: dict[bytes, Self] = {}
        for record in records:
            bindings = msgpack.encode([(c.origin, c.mapping, c.variables, c.when) for c in record.calls])
            if (first := firsts.setdefault(bindings, record)) is not record:
                for calls, more in zip(first.calls, record.calls, strict=True):
                    calls.arguments += more.arguments
                    calls.targets += more.targets
                for name, outcomes in record.known.items():
                    first.known.setdefault(name, {}).update(outcomes)
        return firsts.values()

    def load_known(self) -> Known:
        return {
            (self.calls[0].origin.task, name): {
                s: tuple(r.load() for r in stored) for s, stored in of.items()
            }
            for name, of in self.known.items()
        }


class ScoresRecord(Struct):
    """A record of a sink's topic."""

    origin: StoredOrigin
    targets: list[StoredTarget]
    outcomes: list[list[StoredResult]]
    known_words: set[str]
    """Those of the labels and names that cannot be span text."""
    issued_at: float
    is_counted: bool
    """Whether they count as scored on delivery. Of several sinks' queues, one does."""

    @classmethod
    def of(cls, scores: Scores, issued_at: float, is_counted: bool) -> Self:
        outcomes = [list(map(StoredResult.of, outcome)) for outcome in scores.outcomes]
        words = {word for outcome in outcomes for r in outcome for word in (r.label, r.name) if word}
        targets = list(map(StoredTarget.of, scores.targets))
        return cls(
            StoredOrigin.of(scores.origin),
            targets,
            outcomes,
            words & scores.known_words,
            issued_at,
            is_counted,
        )
