"""The whole config."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, PlainValidator, model_validator

from spanscore.config.evaluators import EvaluatorSettings
from spanscore.config.fields import FieldRuleSettings
from spanscore.config.judges import Provider
from spanscore.config.kafka import Kafka
from spanscore.config.page import Page
from spanscore.config.sandbox import SandboxSettings
from spanscore.config.sinks import Sinks
from spanscore.config.tasks import TaskSettings
from spanscore.config.values import Name, Section
from spanscore.config.windows import Windows


class Address(NamedTuple):
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"


def _address(written: object) -> Address:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:/]*)):(\d{1,5})", str(written))
    if not found or int(found[3]) > 65535:
        raise ValueError('write "HOST:PORT", such as "127.0.0.1:9464"')
    return Address(found[1] or found[2] or "0.0.0.0", int(found[3]))


class Server(Section):
    listen: Annotated[Address, PlainValidator(_address, json_schema_input_type=str)] = Address(
        "127.0.0.1", 9464
    )
    """Where /metrics, /healthz and /readyz are served."""


class Log(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON elsewhere."""


class Settings(Section):
    """spanscore's config. Only `evaluators` and `tasks` are needed offline."""

    kafka: Kafka | None = None
    sinks: Sinks = Field(default_factory=Sinks)
    server: Server = Field(default_factory=Server)
    page: Page = Field(default_factory=Page)
    log: Log = Field(default_factory=Log)
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    fields: tuple[FieldRuleSettings, ...] = ()
    """Where an application's own library keeps the common fields. Tried in order, before the conventions."""
    providers: dict[Name, Provider] = Field(default_factory=dict)
    evaluators: dict[Name, EvaluatorSettings]
    tasks: dict[Name, TaskSettings] = Field(default_factory=dict)
    windows: Windows = Field(default_factory=Windows)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, written: Any) -> Any:
        """A heading whose lines are all commented out reads as null."""
        return {
            key: value for key, value in written.items() if value is not None or key not in cls.model_fields
        }

    @property
    def has_budgets(self) -> bool:
        return bool(self.providers) or any(evaluator.budget for evaluator in self.evaluators.values())
