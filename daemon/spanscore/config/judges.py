"""The `providers` section, and an evaluator's `judge`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, field_validator, model_validator

from spanscore.config.presets import PRESETS
from spanscore.config.sinks import Credential, Headers, Url
from spanscore.config.values import Duration, LocalPath, Percent, Section, Size, defined_in
from spanscore.util.wording import choose_from
from spanscore_sandbox.builtins._sensitive import KINDS

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{\s*([A-Za-z_][\w.]*)\s*\}")
"""Other braces, such as those of a JSON example, are plain text."""

DEFAULT_OUTPUT_TOKENS, REASONING_OUTPUT_TOKENS = 1024, 8192

_OUR_OPTIONS = {"model", "messages", "system", "n", "stream", "tools", "tool_choice", "response_format"}

Amount = Annotated[int, Field(ge=0, lt=2**53)]


class SpanExport(Section):
    endpoint: Url | None = None
    """OTLP/HTTP. Defaults to the standard OTEL_EXPORTER_OTLP_* variables."""
    headers: Headers = Field(default_factory=dict)


class Provider(Section):
    api: Literal["openai", "azure", "anthropic"]
    """`openai` is any OpenAI-compatible server."""
    base_url: Url | None = None
    api_key: Credential | None = None
    """Defaults to the API's standard variable, unless `base_url` names another host."""
    api_version: str = "2024-10-21"
    """For Azure."""
    headers: Headers = Field(default_factory=dict)
    constrain_with: Literal["json_schema", "tool"] = "json_schema"
    """How the model is held to the choices: structured output, or a forced tool call."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """Defaults to the second for OpenAI's and Azure's own hosts, and to the first for others."""
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    """For all replicas together."""
    concurrency: Annotated[int, Field(ge=1, le=5000)] = 32
    """For all replicas together."""
    timeout: Duration = 60.0
    """For one call."""
    max_wait: Duration = 3600.0
    """How long a job waits for the provider, before it becomes an error result."""
    export_spans: SpanExport | None = None
    """Sends each call as a GenAI span, without its text."""


class Budget(Section):
    """A hard cap for each UTC day, over all replicas and tasks."""

    calls_per_day: Amount | None = None
    tokens_per_day: Amount | None = None
    pace: bool = True
    """Spreads the budget over the day, and thins the sample at random where it falls short."""


def _budget(written: Any) -> Any:
    if written == "unlimited":
        return {}
    if not isinstance(written, dict) or all(value is None for key, value in written.items() if key != "pace"):
        raise ValueError("write {calls_per_day: N}, {tokens_per_day: N}, both, or the word unlimited")
    return written


class Price(Section):
    """For a million tokens, in any one currency."""

    input: Annotated[FiniteFloat, Field(ge=0)]
    output: Annotated[FiniteFloat, Field(ge=0)]


def _preset(name: str) -> str:
    if name not in PRESETS:
        raise ValueError(f"there is no such preset; {choose_from(name, PRESETS)}")
    return name


def _template(text: str) -> str:
    if not any(PLACEHOLDER.findall(text)):
        raise ValueError("it has no variable; write one in single braces, such as {output}")
    return text


def _kinds(written: Any) -> Any:
    if isinstance(written, bool):
        return tuple(KINDS) if written else ()
    for kind in written if isinstance(written, list) else [None]:
        if kind not in tuple(KINDS):
            raise ValueError(f"write true, or a list of kinds; {choose_from(str(kind), KINDS)}")
    return written


class JudgeSettings(Section):
    provider: Annotated[str, defined_in("providers")]
    model: str
    """For Azure, the deployment."""
    preset: Annotated[str, AfterValidator(_preset)] | None = None
    template: Annotated[str, AfterValidator(_template)] | None = None
    """The question, with variables in braces."""
    choices: Annotated[dict[str, FiniteFloat], Field(min_length=2)] | None = None
    """Each label that the model may give, with its score."""
    range: tuple[FiniteFloat, FiniteFloat] | None = None
    """Instead of choices: the lowest and the highest score."""
    budget: Annotated[Budget, BeforeValidator(_budget, json_schema_input_type=Budget | Literal["unlimited"])]
    price: Price | None = None
    redact: Annotated[tuple[str, ...], BeforeValidator(_kinds, json_schema_input_type=bool | list[str])] = ()
    """Masks PII and secrets before any text leaves: `true`, or a list of kinds."""
    max_prompt_size: Annotated[Size, Field(le=900 * 2**10)] = 200 * 2**10
    """A longer prompt is an error result, and costs nothing."""
    max_output_tokens: Annotated[int, Field(ge=1)] | None = None
    """By default 1024, and 8192 once the model's reasoning has used that up."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Further fields of the request, such as `reasoning_effort`."""
    student: LocalPath | None = None
    """A file from `spanscore distill`. It answers the cases that it is sure of, and the model the rest."""
    audit: Percent = 0.05
    """The share of the student's answers that goes to the model as well."""

    def labels(self) -> dict[str, float] | None:
        """The choices, be they the preset's or its own."""
        choices = PRESETS[self.preset].choices if self.preset else self.choices
        return choices and {label: float(score) for label, score in choices.items()}

    @field_validator("options")
    @classmethod
    def _leaves_ours_alone(cls, options: dict[str, Any]) -> dict[str, Any]:
        for key in options:
            if key in _OUR_OPTIONS or re.fullmatch("max_.*tokens|n_predict|best_of|prediction", key):
                raise ValueError(f"{key} cannot be set here, since the budget or the reply depends on it")
        if not isinstance(options.get("output_config", {}), dict):
            raise ValueError("output_config holds `key: value` lines")
        return options

    @model_validator(mode="after")
    def _asks_one_question(self) -> Self:
        if (self.preset is None) == (self.template is None):
            raise ValueError("write exactly one of template and preset")
        if self.preset and (self.choices or self.range):
            raise ValueError("a preset has its own choices; write a template to have others")
        if self.template and (self.choices is None) == (self.range is None):
            raise ValueError("write exactly one of choices and range")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("write the range as [LOWEST, HIGHEST]")
        if self.student and self.range:
            raise ValueError("a student picks among choices, so it cannot stand in for a judge with a range")
        return self
