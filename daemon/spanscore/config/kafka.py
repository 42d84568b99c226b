"""The `kafka` section."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from spanscore.config.tls import Tls
from spanscore.config.values import Duration, Section, Size


def _split_on_commas(written: Any) -> Any:
    if isinstance(written, str):
        return [part.strip() for part in written.split(",") if part.strip()]
    return written


def _broker(address: str) -> str:
    found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d+))?", address)
    if not found or int(found[1] or 0) > 65535:
        raise ValueError("write HOST:PORT with no scheme, such as localhost:9092")
    return address


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError("a topic's name has only letters, digits, '.', '_' and '-'")
    return name


def _region(name: str) -> str:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", name):
        raise ValueError("write an AWS region, such as eu-west-1")
    return name


Topic = Annotated[str, AfterValidator(_topic)]
_COMMAS = BeforeValidator(_split_on_commas, json_schema_input_type=str | list[str])


class OAuth(Section):
    """The client-credentials grant that yields OAUTHBEARER tokens."""

    token_url: str
    client_id: str
    client_secret: SecretStr
    scope: str | None = None
    extensions: dict[str, str] = {}
    """Sent with the token. Confluent Cloud needs `logicalCluster` and `identityPoolId`."""

    @field_validator("extensions")
    @classmethod
    def _fit_the_protocol(cls, extensions: dict[str, str]) -> dict[str, str]:
        for name, value in extensions.items():
            if not re.fullmatch(r"[A-Za-z]+", name) or name == "auth":
                raise ValueError("an extension's name has only letters, and is not auth")
            if not re.fullmatch(r"[ -~]+", value):
                raise ValueError(f"write {name} in printable ASCII, on one line")
        return extensions


class Sasl(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
    username: str | None = None
    password: SecretStr | None = None
    oauth: OAuth | None = None
    region: Annotated[str, AfterValidator(_region)] | None = None
    """Of the cluster, for AWS_MSK_IAM."""

    @property
    def uses_tokens(self) -> bool:
        return self.mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @model_validator(mode="after")
    def _has_credentials(self) -> Self:
        if self.mechanism == "AWS_MSK_IAM":
            if not self.region or self.oauth or self.username or self.password:
                raise ValueError("AWS_MSK_IAM takes only a region, such as region: eu-west-1")
        elif self.mechanism == "OAUTHBEARER":
            if not self.oauth:
                raise ValueError("OAUTHBEARER needs oauth: {token_url, client_id, client_secret}")
        elif self.username is None or self.password is None:
            raise ValueError(f"{self.mechanism} needs a username and a password")
        return self


class Cluster(Section):
    """How to reach a Kafka cluster."""

    brokers: Annotated[tuple[Annotated[str, AfterValidator(_broker)], ...], _COMMAS, Field(min_length=1)]
    """HOST:PORT of one or more brokers."""
    tls: Tls | None = None
    """`true` trusts the system's authorities, and is the default for AWS_MSK_IAM."""
    sasl: Sasl | None = None

    @field_validator("tls", mode="before", json_schema_input_type=Tls | bool | None)
    @classmethod
    def _switch(cls, written: Any) -> Any:
        return {"true": {}, "false": None}.get(str(written).lower(), written)

    @model_validator(mode="before")
    @classmethod
    def _msk_uses_tls(cls, written: Any) -> Any:
        sasl = written.get("sasl") if isinstance(written, dict) else None
        is_msk = isinstance(sasl, dict) and sasl.get("mechanism") == "AWS_MSK_IAM"
        return {"tls": True} | written if is_msk else written


class Kafka(Cluster):
    topics: Annotated[tuple[Topic, ...], _COMMAS, Field(min_length=1)] = ("otlp_spans",)
    log_topics: Annotated[tuple[Topic, ...], _COMMAS] = ()
    """OTLP logs that hold spans' content."""
    group: Annotated[str, Field(min_length=1)] = "spanscore"
    start: Literal["latest", "earliest"] = "latest"
    """Where a new group begins."""
    dead_letter_topic: Topic | None = None
    """Receives each record that is not OTLP, unchanged."""
    replication_factor: Annotated[int, Field(ge=1, le=2**15 - 1)] | None = None
    """Of the internal topics. Defaults to the source's."""
    max_record_size: Size = 16 * 2**20
    """A larger record is refused, and counted."""
    buffer: Size = 32 * 2**20
    """How much may be read but not yet delivered before reading pauses."""
    session_timeout: Duration = 10.0
    """How long the group waits for a silent replica."""
    shutdown_timeout: Duration = 25.0
    """How long SIGTERM waits for what is in flight."""

    @field_validator("log_topics")
    @classmethod
    def _hold_no_spans(cls, topics: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if shared := [topic for topic in topics if topic in info.data.get("topics", ())]:
            raise ValueError(f"{shared[0]} is also among kafka.topics; a topic holds either spans or logs")
        return topics

    @field_validator("dead_letter_topic")
    @classmethod
    def _is_not_read(cls, topic: str | None, info: ValidationInfo) -> str | None:
        for setting in ("topics", "log_topics"):
            if topic in info.data.get(setting, ()):
                raise ValueError(
                    f"it is among kafka.{setting}, so a bad record would go round for ever; choose another"
                )
        return topic

    @field_validator("session_timeout")
    @classmethod
    def _suits_heartbeats(cls, seconds: float) -> float:
        if not 1 <= seconds <= 3600:
            raise ValueError("write from 1s to 1h")
        return seconds
