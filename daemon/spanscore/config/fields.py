"""The `fields` section: where an application's own library keeps the common fields."""

from collections.abc import Callable, Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, field_validator, model_validator

from spanscore.config.tasks import FilterText, VariableMapping, VariableSettings
from spanscore.config.values import Section
from spanscore.spans.fields import COMMON_FIELDS, CONVERTERS
from spanscore.spans.kinds import KINDS
from spanscore.spans.subject import Subject, Value
from spanscore.spans.view import FieldRule, FieldRules
from spanscore.tasks.filters import parse_filter
from spanscore.tasks.paths import WINDOW_FIELDS, parse_path
from spanscore.util.wording import choose_from


def _of_one_span(source: VariableSettings) -> VariableSettings:
    if source.members or source.pick or any(parse_path(path).root in WINDOW_FIELDS for path in source.path):
        raise ValueError("a field is read from one span; to read other spans, use a task's variables")
    return source


_Source = Annotated[VariableMapping, AfterValidator(_of_one_span)]


class FieldRuleSettings(Section):
    """Each common field is written as a variable is: a path, a list of paths, or {value: V}."""

    where: FilterText | None = None
    """The spans that this applies to. By default, all."""
    span_kind: _Source | None = None
    input: _Source | None = None
    output: _Source | None = None
    messages: _Source | None = None
    tool_calls: _Source | None = None
    tools: _Source | None = None
    documents: _Source | None = None
    model: _Source | None = None
    session_id: _Source | None = None
    input_tokens: _Source | None = None
    output_tokens: _Source | None = None
    finish_reason: _Source | None = None
    refusal: _Source | None = None
    tool_name: _Source | None = None

    @field_validator("where")
    @classmethod
    def _tests_one_span(cls, text: str | None) -> str | None:
        if text and parse_filter(text).ranges_over_spans:
            raise ValueError("it tests one span at a time, so leave out any() and all()")
        return text

    @model_validator(mode="after")
    def _maps_fields(self) -> Self:
        if not (sources := self.sources()):
            raise ValueError("name at least one common field, as in `output: attributes.my.answer`")
        for name, source in sources.items():
            if name == "span_kind" and (kinds := [path for path in source.path if path.upper() in KINDS]):
                raise ValueError(f"span_kind would read an attribute; write {{value: {kinds[0].upper()}}}")
            if (constant := _constant(source)) is None:
                continue
            if name == "span_kind" and CONVERTERS[name](constant) not in KINDS:
                raise ValueError(f"{constant} is no span_kind; {choose_from(str(constant), KINDS)}")
            if CONVERTERS[name](constant) is None:
                raise ValueError(f"{name} cannot be {constant!r}")
        return self

    def sources(self) -> dict[str, VariableSettings]:
        return {name: source for name in COMMON_FIELDS if (source := getattr(self, name))}


def field_rules(settings: Iterable[FieldRuleSettings]) -> FieldRules:
    return tuple(
        FieldRule(
            parse_filter(rule.where).matches if rule.where else None,
            {name: _reader(CONVERTERS[name], source) for name, source in rule.sources().items()},
        )
        for rule in settings
    )


def _constant(source: VariableSettings) -> Value:
    return source.default if source.path else source.value


def _reader(convert: Callable[[Value], Value], source: VariableSettings) -> Callable[[Subject], Value]:
    paths, constant = tuple(map(parse_path, source.path)), convert(_constant(source))

    def read(span: Subject) -> Value:
        values = (convert(path.read(span)) for path in paths)
        return next((value for value in values if value is not None), constant)

    return read
