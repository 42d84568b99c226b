"""The `tasks` section: which data, and how much of it."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from spanscore.config.values import Duration, Name, OneOrMore, Percent, Section, Text, defined_in
from spanscore.spans.subject import Scope
from spanscore.tasks.filters import parse_filter
from spanscore.tasks.groups import leads_into_content
from spanscore.tasks.paths import parse_path
from spanscore.tasks.plan import DEFAULT_MAX_GROUPS
from spanscore.tasks.variables import Pick
from spanscore_sandbox.builtins import builtin_names

_DECLARATIONS = {name: f"add `{name}: {{builtin: {name}}}` under evaluators" for name in builtin_names()}


def _filter(text: str) -> str:
    return parse_filter(text).text


def _path(text: str) -> str:
    return parse_path(text).text


def _group_path(text: str) -> str:
    if leads_into_content(parse_path(text)):
        raise ValueError(
            "its values would show in /metrics, and may be a span's content; group by something such as model"
        )
    return _path(text)


FilterText = Annotated[Text, AfterValidator(_filter)]
PathText = Annotated[str, AfterValidator(_path)]


class VariableSettings(Section):
    path: OneOrMore[PathText] = ()
    """One path, or several of which the first present wins."""
    default: Any = None
    """Used where no path has a value. Without it, the evaluation is skipped."""
    value: Any = None
    """A constant, instead of a path."""
    members: FilterText | None = Field(None, alias="from")
    """A filter that chooses the spans to read, among those of the trace or the session."""
    pick: Pick | None = None
    """Which of those spans. Defaults to `last`."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if "value" in self.model_fields_set and len(self.model_fields_set) > 1:
            raise ValueError("a constant is written {value: V}, with nothing beside it")
        if "value" not in self.model_fields_set and not self.path:
            raise ValueError("write a path, a list of paths, {path: P, default: V} or {value: V}")
        return self


def _as_variable(written: Any) -> Any:
    if isinstance(written, str | list):
        return {"path": written}
    if not isinstance(written, dict | VariableSettings):
        raise ValueError("write a path, or {value: V} for a constant")
    return written


VariableMapping = Annotated[
    VariableSettings, BeforeValidator(_as_variable, json_schema_input_type=str | list[str] | VariableSettings)
]


class BindingSettings(Section):
    use: Annotated[str, defined_in("evaluators", _DECLARATIONS)]
    """The evaluator's name."""
    name: Name | None = None
    """Names the score. Defaults to `use`."""
    variables: dict[str, VariableMapping] = Field(default_factory=dict)
    when: str | None = None
    """Runs only if an earlier evaluator's result passes this filter, such as `policy.score < 1`."""
    each: str | None = None
    """A variable that holds a list, whose items are scored one by one."""

    @property
    def score_name(self) -> str:
        return self.name or self.use


def _as_binding(written: Any) -> Any:
    return {"use": written} if isinstance(written, str) else written


class AtLeast(Section):
    per: PathText
    """The path whose values are the keys, such as a tenant's id."""
    count: Annotated[int, Field(ge=1)]
    every: Duration = 3600.0


class TaskSettings(Section):
    scope: Scope = "span"
    filter: FilterText | None = None
    sample: Percent
    """The share of traces, or of sessions, to score."""
    always: FilterText | None = None
    """What is scored whatever the sample, if it passes `filter`."""
    at_least: AtLeast | None = None
    """A minimum of scores for each key and interval, beyond the sample. Means are weighted for it."""
    seed: Text | None = None
    """Gives the task a sample that is independent of other tasks'."""
    incomplete: Literal["skip", "score"] = "skip"
    """What becomes of a trace or a session that lacks some of its spans."""
    group_by: OneOrMore[Annotated[str, AfterValidator(_group_path)]] = ()
    """Paths whose values split the score metrics. Those values show in /metrics."""
    max_groups: Annotated[int, Field(ge=1, le=1000)] = DEFAULT_MAX_GROUPS
    """Groups beyond this many are counted together as `other`."""
    evaluators: Annotated[
        tuple[
            Annotated[
                BindingSettings, BeforeValidator(_as_binding, json_schema_input_type=str | BindingSettings)
            ],
            ...,
        ],
        Field(min_length=1),
    ]

    @field_validator("evaluators")
    @classmethod
    def _names_differ(cls, bindings: tuple[BindingSettings, ...]) -> tuple[BindingSettings, ...]:
        name, count = Counter(binding.score_name for binding in bindings).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} evaluators are named {name}; give each its own `name`")
        return bindings
