"""Says why an evaluator has scored nothing."""

from spanscore.spans.subject import Scope
from spanscore.tasks.funnel import Funnel, Skip
from spanscore.util.wording import plural

_WHY_NO_SCORE = {
    Skip.NOT_APPLICABLE: "the evaluator returned None, which means that it does not apply, for {}",
    Skip.MAX_CALLS: "--max-calls allowed no call for {}",
    Skip.BUDGET: "the budget allowed no call for {}",
    Skip.CONDITION: "`when` did not hold for {}",
    Skip.INCOMPLETE: "it passed over {} as incomplete; `incomplete: score` on the task scores them",
    Skip.TOO_LARGE: "it passed over {} as too large",
    Skip.FILTERED: "the filter did not match {}; `spanscore preview` shows why",
    Skip.BAD_SPAN: "{} could not be read",
    Skip.UNFINISHED: "{} had not ended",
    Skip.NOT_SAMPLED: "the sample left out {}",
}
"""In reverse order of the pipeline, since the reason of the subject that got furthest says most."""


def why_no_score(funnel: Funnel, scope: Scope, error: str | None = None) -> str:
    """`error` describes one of its failed calls."""
    if funnel.failed:
        return f"{plural(funnel.failed, 'call')} failed" + (f", {error}" if error else "")
    if funnel.last_missing and not funnel.skipped[Skip.NOT_APPLICABLE]:
        return funnel.last_missing
    if reason := next(filter(funnel.skipped.get, _WHY_NO_SCORE), None):
        return _WHY_NO_SCORE[reason].format(
            f"{funnel.skipped[reason]:,} of {funnel.seen - funnel.handed_on:,}"
        )
    if scope == "session":
        return (
            "no trace has a session id; set session.id in the application, or map session_id under `fields`"
        )
    return "there was nothing to score"
