"""What is allowed in a plan, and yet likely to be a mistake."""

from collections.abc import Iterator

from spanscore.spans.kinds import KINDS
from spanscore.tasks.comparisons import kind_of
from spanscore.tasks.filters import Filter
from spanscore.tasks.paths import FIELDS
from spanscore.tasks.plan import Plan
from spanscore.tasks.variables import Variable
from spanscore.util.wording import nearest

_FIELD_KINDS = {
    **dict.fromkeys(("latency_ms", "input_tokens", "output_tokens"), "number"),
    **dict.fromkeys(("name", "span_kind", "status_code", "model", "session_id", "input", "output"), "text"),
    "refusal": "boolean",
}
_SPELLINGS = {
    "number": "a number with no quotes",
    "text": "text in 'single quotes'",
    "boolean": "TRUE or FALSE",
}


def advice_on(plan: Plan) -> Iterator[str]:
    used = {binding.origin.evaluator for binding in plan.bindings()}
    for name in sorted(plan.evaluators.keys() - used):
        yield f"no task uses the evaluator {name}"
    for task in plan.tasks:
        for condition in filter(None, (task.filter, task.always)):
            yield from (f"{task.name}: {doubt}" for doubt in _doubts_about(condition))
    for binding in plan.bindings():
        title = binding.origin.title
        for variable in binding.variables:
            yield from (f"{title} {doubt}" for doubt in _doubts_about_variable(variable))


def _doubts_about_variable(variable: Variable) -> Iterator[str]:
    bare = [path.text for path in variable.paths if path.root == "attributes" and path.steps == (path.text,)]
    if bare == [variable.name] and len(variable.paths) == 1 and variable.required:
        yield (
            f"reads {variable.name} from an attribute or column of that name; "
            f"to read a field, add `variables: {{{variable.name}: output}}`"
        )
    for text in bare:
        if text != variable.name and (guess := nearest(text, FIELDS, cutoff=0.75)):
            yield f"reads an attribute or column named {text}; did you mean the field {guess}?"


def _doubts_about(condition: Filter) -> Iterator[str]:
    for comparison in condition.comparisons:
        path, value = comparison.path.text, comparison.value
        if (kind := _FIELD_KINDS.get(path)) and kind != kind_of(value):
            yield f"{path} is compared with another type, which never matches; write {_SPELLINGS[kind]}"
        elif path == "span_kind" and comparison.operator in ("=", "!=", "IN") and value not in KINDS:
            guess = nearest(value, KINDS, cutoff=0.6)
            yield f"'{value}' is no known span_kind" + (f"; did you mean '{guess}'?" if guess else "")
        elif path.startswith("resource.attributes."):
            yield f"{path} probably means {path.replace('.attributes', '', 1)}"
