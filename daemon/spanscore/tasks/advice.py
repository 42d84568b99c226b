"""What is allowed in a plan, and yet likely to be a mistake."""

from collections.abc import Iterator

from spanscore.tasks.plan import Plan


def advice_on(plan: Plan) -> Iterator[str]:
    used = {entry.origin.evaluator for entry in plan.entries()}
    for name in sorted(plan.evaluators.keys() - used):
        yield f"no task uses the evaluator {name}"
    for entry in plan.entries():
        for variable in entry.variables:
            is_bare = [(path.root, path.text) for path in variable.paths] == [("attributes", variable.name)]
            if is_bare and variable.required:
                yield (
                    f"{entry.origin.task}/{entry.origin.entry} reads {variable.name} from an attribute "
                    f"or column of that name; to read a field, add `variables: {{{variable.name}: output}}`"
                )
