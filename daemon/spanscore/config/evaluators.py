"""The `evaluators` section: what to measure."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, FiniteFloat, PlainValidator, ValidationInfo, model_validator

from spanscore.config.judges import JudgeSettings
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

    def bucket_bounds(self) -> tuple[float, ...]:
        """A judge's scale is known, so its default buckets follow it."""
        scale = self.judge and (self.judge.range or (self.judge.choices or {}).values())
        if not scale or "buckets" in self.model_fields_set:
            return tuple(sorted(set(self.buckets)))
        low, high = min(scale), max(scale)
        return tuple(sorted({round(low + (high - low) * share, 6) for share in DEFAULT_BUCKETS}))
