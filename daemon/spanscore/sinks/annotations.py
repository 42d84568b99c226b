"""A score as an annotation, which is how Phoenix, Langfuse and OpenInference take feedback."""

from typing import Any, Literal

from msgspec import Struct

from spanscore.spans.subject import Target
from spanscore.tasks.scores import Judged, Origin
from spanscore_sandbox.results import Result


class Annotation(Struct, gc=False):
    """OpenInference's feedback fields."""

    name: str
    identifier: str
    annotator_kind: Literal["LLM", "CODE"]
    score: float | None
    label: str | None
    explanation: str | None
    metadata: dict[str, Any]


def annotation(origin: Origin, target: Target, result: Result) -> Annotation:
    """A failure becomes a label under a name of its own, so it is seen but mixes with no real score."""
    name, error = origin.score_name(result), result.error
    provenance: dict[str, Any] = {
        "task": origin.task,
        "evaluator": origin.evaluator,
        "version": origin.version,
        "sample_rate": target.sample_rate,
    }
    if target.forced:
        provenance["always"] = True
    if target.group:
        provenance["group"] = target.group
    if target.closed_by:
        provenance["closed_by"] = target.closed_by
    if target.incomplete:
        provenance["incomplete"] = True
    if target.item is not None:
        provenance["item"] = target.item
    if isinstance(result, Judged) and result.usage:
        provenance["usage"] = result.usage
    return Annotation(
        name=f"{name}.error" if error else name,
        identifier=origin.score_id(target, result),
        annotator_kind="LLM" if origin.judged else "CODE",
        score=result.score,
        label=error.type if error else result.label,
        explanation=error.message if error else result.explanation,
        metadata=(result.metadata or {}) | {"spanscore": provenance},
    )
