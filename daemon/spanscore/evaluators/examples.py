"""Runs the `examples` that a config gives for an evaluator."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from spanscore.config.evaluators import Example, Expectation
from spanscore.config.load import Config
from spanscore.config.problems import BadConfig, Problem, dotted
from spanscore.tasks.evaluator import Evaluator, Signature
from spanscore.tasks.funnel import Skipped
from spanscore.tasks.plan import Plan
from spanscore.util.errors import Failed
from spanscore.util.wording import choose_from
from spanscore_sandbox.results import Outcome, Result

_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ExampleReport:
    count: int
    misses: list[Problem]
    printed: str

    @property
    def passed(self) -> int:
        return self.count - len(self.misses)


async def run_examples(config: Config, name: str, evaluator: Evaluator) -> ExampleReport:
    examples = config.settings.evaluators[name].examples

    def problem(index: int, message: str) -> Problem:
        keys = ("evaluators", name, "examples", index)
        return config.document.problem(keys, f"{dotted(keys)}: {message}")

    unfit = [problem(i, why) for i, e in enumerate(examples) for why in _unfit(e, evaluator.signature)]
    if unfit:
        raise BadConfig(unfit)
    try:
        evaluated = await evaluator.evaluate([example.given for example in examples])
    except Failed as error:
        return ExampleReport(len(examples), [problem(i, str(error)) for i in range(len(examples))], "")
    misses = (_miss(e.expect, outcome) for e, outcome in zip(examples, evaluated.outcomes, strict=True))
    return ExampleReport(len(examples), [problem(i, m) for i, m in enumerate(misses) if m], evaluated.printed)


async def verify_examples(config: Config, plan: Plan, running: tuple[Config, Plan] | None = None) -> None:
    """For a reload: raises BadConfig if an example fails. It makes no call that a budget would count.

    Examples are left out if both they and their evaluator are as in the `running` config and plan.
    """
    misses: list[Problem] = []
    for name, evaluator in plan.evaluators.items():
        settings = config.settings.evaluators[name]
        is_shared = running and running[1].evaluators.get(name) is evaluator
        if running and is_shared and running[0].settings.evaluators[name].examples == settings.examples:
            continue
        if not (settings.judge or settings.budget):
            misses += (await run_examples(config, name, evaluator)).misses
    if misses:
        raise BadConfig(misses)


def _unfit(example: Example, signature: Signature) -> Iterator[str]:
    names = [parameter.name for parameter in signature.parameters]
    for parameter in signature.parameters:
        if parameter.required and parameter.name not in example.given:
            yield f"given lacks {parameter.name}, which the evaluator needs"
    for given in example.given:
        if given not in names and not signature.takes_any:
            yield f"the evaluator takes no {given}; {choose_from(given, names)}"


def _miss(expected: Expectation | None, outcome: Outcome) -> str | None:
    if isinstance(outcome, Skipped):
        return f"it was not run ({outcome.reason})"
    if expected is None:
        return "expected it not to apply, but it gave a result" if outcome else None
    if not outcome:
        return "it returned None, so it did not apply"
    named = [result for result in outcome if expected.name in (None, result.name)]
    if not named and not outcome[0].error:
        return f"it gave no score named {expected.name}"
    return _difference(expected, (named or outcome)[0])


def _difference(expected: Expectation, result: Result) -> str | None:
    if result.error:
        return None if expected.error == result.error.type else f"{result.error.type}: {result.error.message}"
    differences = []
    for key, wanted in expected.model_dump(exclude_unset=True).items():
        got = getattr(result, key)
        if key == "score" and wanted is not None and got is not None:
            same = math.isclose(got, wanted, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
        else:
            same = got == wanted
        if not same:
            differences.append(f"expected {key} {wanted!r}, got {got!r}")
    return "; ".join(differences) or None
