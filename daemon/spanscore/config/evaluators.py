"""The `evaluators` section: what to measure."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, FiniteFloat, PlainValidator, ValidationInfo, model_validator

from spanscore.config.judges import Budget, JudgeSettings
from spanscore.config.sandbox import EvaluatorSandbox
from spanscore.config.values import OneOrMore, Section, Text, beside_config, existing_file
from spanscore.tasks.plan import DEFAULT_BUCKETS
from spanscore.util.wording import choose_from
from spanscore_sandbox.builtins import builtin_names


@dataclass(frozen=True)
class PythonFile:
    path: Path
    entry: str | None


def _python_file(written: object, info: ValidationInfo) -> PythonFile:
    if not isinstance(written, str):
        raise ValueError("write FILE or FILE:NAME")
    file, _, entry = written.rpartition(":")
    if not file or not entry.isidentifier():
        file, entry = written, ""
    return PythonFile(existing_file(beside_config(Path(file), info)), entry or None)


def _builtin(name: str) -> str:
    if name not in builtin_names():
        raise ValueError(f"there is no such built-in; {choose_from(name, builtin_names())}")
    return name


class Expectation(Section):
    """What an example must return. Only what is written is compared."""

    name: str | None = None
    """Which score, where the evaluator returns several."""
    score: float | None = None
    label: Text | None = None
    explanation: str | None = None
    metadata: dict[str, Any] | None = None
    error: str | None = None
    """The type of the failure, such as `exception`."""


class Example(Section):
    given: dict[str, Any]
    """The variables."""
    expect: Expectation | None
    """`null` where the evaluator should not apply."""


class EvaluatorSettings(Section):
    python: Annotated[PythonFile, PlainValidator(_python_file, json_schema_input_type=str)] | None = None
    """FILE or FILE:NAME, relative to the config."""
    builtin: Annotated[str, AfterValidator(_builtin)] | None = None
    judge: JudgeSettings | None = None
    convention: str | None = None
    """Which platform the file was written for, where that cannot be told from the file."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Fixed arguments, the same for every call. `{file: NAME}` is the content of a file beside the code."""
    sandbox: EvaluatorSandbox = Field(default_factory=EvaluatorSandbox)
    budget: Budget | None = None
    """For an evaluator that calls out (`isolation: none`): a cap on its calls."""
    better: Literal["higher", "lower"] = "higher"
    """Which way a score improves."""
    threshold: FiniteFloat | None = None
    """A score beyond it, against `better`, is bad. Defaults to the middle of the scale or the buckets."""
    requirements: OneOrMore[str] = ()
    """Third-party packages, which `spanscore install` installs."""
    nltk_data: OneOrMore[str] = ()
    labels: tuple[Text, ...] = ()
    """Labels and score names that may reach Prometheus although they are not literals in the source."""
    buckets: Annotated[tuple[FiniteFloat, ...], Field(min_length=1, max_length=50)] = DEFAULT_BUCKETS
    """The upper bounds of the score histogram."""
    examples: tuple[Example, ...] = ()
    """Cases that `spanscore check` runs."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if [self.python, self.builtin, self.judge].count(None) != 2:
            raise ValueError("write exactly one of python, builtin and judge")
        return self

    @model_validator(mode="after")
    def _has_limits_that_apply(self) -> Self:
        if self.judge and self.budget:
            raise ValueError("a judge's budget goes inside `judge`")
        if self.judge and self.sandbox.model_fields_set:
            raise ValueError("a judge runs in no sandbox; its provider has the `timeout`")
        if self.budget and not self.calls_out:
            raise ValueError("a budget is for an evaluator that calls out, with `sandbox: {isolation: none}`")
        if self.budget and (self.budget.calls_per_day is None or self.budget.tokens_per_day is not None):
            raise ValueError("write the budget as {calls_per_day: N}; only a judge's tokens can be counted")
        return self

    @property
    def calls_out(self) -> bool:
        return self.sandbox.isolation == "none"

    def bucket_bounds(self) -> tuple[float, ...]:
        """A judge's scale is known, so its default buckets follow it."""
        scale = self.judge and (self.judge.range or (self.judge.choices or {}).values())
        if not scale or "buckets" in self.model_fields_set:
            return tuple(sorted(set(self.buckets)))
        low, high = min(scale), max(scale)
        return tuple(sorted({round(low + (high - low) * share, 6) for share in DEFAULT_BUCKETS}))
