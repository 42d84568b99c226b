"""Braintrust: `handler(input, output, expected, metadata)`, and autoevals' scorers."""

import re
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import CONTEXT, SHARED
from spanscore_sandbox.conventions.binding import bind_vendor, with_parameters
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    tracing_decorator,
)
from spanscore_sandbox.conventions.params import callable_of, instance_of
from spanscore_sandbox.conventions.returns import native, one_or_several

_ENTRY = "handler"
_PACKAGES = ("autoevals", "braintrust", "braintrust_core")
_KINDS: dict[str, Any] = {"ListContains": list[str], "NumericDiff": float}
"""What some of autoevals' scorers compare, which their signatures do not say."""


@dataclass
class Score:
    name: str
    score: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    error: Exception | None = None

    def __post_init__(self) -> None:
        if self.score is not None and not 0 <= self.score <= 1:
            raise ValueError(f"a Score lies between 0 and 1, and this one is {self.score}")


_PROJECT = SimpleNamespace(scorers=SimpleNamespace(create=lambda *_, **__: None))
_PROJECTS = SimpleNamespace(create=lambda *_, **__: _PROJECT)
"""A file for `braintrust push` registers its scorers there."""


def _one(result: Any) -> object:
    if not code.has_base(result, "Score", *_PACKAGES):
        return result
    metadata = dict(result.metadata or {})
    explanation = metadata.pop("rationale", None) if code.package_of(type(result)) == "autoevals" else None
    return native(
        result.score, name=result.name, metadata=metadata, explanation=explanation, error=result.error
    )


def _taking_what_it_reads(scorer: Any) -> Any:
    """autoevals' scorers take `(output, expected=None, **kwargs)`, and score what is missing as empty."""
    run = scorer._run_eval_sync
    if prompt := getattr(scorer, "messages", None):
        placeholders = re.findall(r"\{\{[{&]?\s*([A-Za-z_]\w*)", str(prompt))
        needs = {name: True for name in placeholders if name not in getattr(scorer, "render_args", ())}
    else:
        names = [name for name in code.accepted_names(run) if code.reads(run, name)]
        needs = {name: name in ("expected", "input", "context") for name in names}
    kind = _KINDS.get(type(scorer).__name__, Any)
    fields = {name: (needed, kind) for name, needed in ({"output": True} | needs).items()}
    return with_parameters(lambda **given: scorer.eval(**given), fields)


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    if _is_scorer(entry):
        function = _taking_what_it_reads(instance_of(entry, params))
        return bind_vendor(function, {}, SHARED | {"context": CONTEXT}, one_or_several(_one))
    passed = ("input", "output", "expected", "metadata")
    return bind_vendor(*callable_of(entry, params, "__call__"), SHARED, one_or_several(_one), passed)


def _is_scorer(entry: Any) -> bool:
    return code.has_base(entry, "Scorer", *_PACKAGES)


def _fits(function: Any) -> bool:
    in_scope = code.module_names(function)
    has_its_score = code.has_base(in_scope.get("Score"), "Score", *_PACKAGES)
    return code.name_of(function) == _ENTRY or has_its_score or "braintrust" in in_scope


BRAINTRUST = CallingConvention(
    "braintrust",
    _bind,
    owns=_is_scorer,
    fits=_fits,
    results={(package, "Score"): one_or_several(_one) for package in _PACKAGES},
    entry_name=_ENTRY,
    modules={
        "braintrust": {"Score": Score, "projects": _PROJECTS, "traced": tracing_decorator},
        **{path: {"Score": Score} for path in ("braintrust.score", "braintrust_core.score")},
    },
    sdks=("braintrust", "braintrust-core"),
)
