"""The `sandbox` section, and an evaluator's own `sandbox`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from spanscore.config.values import Duration, OneOrMore, Section, Size

_LEAST_MEMORY = 16 * 2**20


def _enough(memory: int) -> int:
    if memory < _LEAST_MEMORY:
        raise ValueError("write at least 16MB")
    return memory


def _workers(written: object) -> object:
    text = str(written).strip().lower()
    if text == "auto":
        return text
    if not text.isdecimal() or int(text) == 0:
        raise ValueError("write auto, or a whole number above zero")
    return int(text)


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("write the name of an environment variable, without its value")
    return name


def _for_all(written: object) -> object:
    if written == "none":
        raise ValueError("write that in the `sandbox` of each evaluator that has to call out")
    return written


class SandboxSettings(Section):
    """The limits that Python evaluators run under."""

    timeout: Duration = 5.0
    """The longest that one call may take."""
    memory: Annotated[Size, AfterValidator(_enough)] = 256 * 2**20
    """What an evaluator may allocate, beyond the interpreter and the libraries that it imports."""
    workers: Annotated[Literal["auto"] | int, BeforeValidator(_workers)] = "auto"
    """The most worker processes. `auto` is what the container's CPU and memory allow."""
    isolation: Annotated[Literal["kernel", "language"], BeforeValidator(_for_all)] = "kernel"
    """`language` runs evaluators without the kernel's jail. It stops mistakes, not attacks."""


class EvaluatorSandbox(Section):
    """One evaluator's own limits. Those that it leaves out come from the `sandbox` section."""

    timeout: Duration | None = None
    """The longest that one call may take. With `isolation: none` it defaults to at least 60s."""
    memory: Annotated[Size, AfterValidator(_enough)] | None = None
    """What it may allocate, beyond the interpreter and the libraries that it imports."""
    isolation: Literal["kernel", "language", "none"] | None = None
    """`none` lifts the jail and the language policy, so that it can call a model or a database."""
    env: OneOrMore[Annotated[str, AfterValidator(_variable_name)]] = ()
    """With `isolation: none`, the environment variables that it is given."""

    @model_validator(mode="after")
    def _keeps_secrets_out_of_the_jail(self) -> Self:
        if self.env and self.isolation != "none":
            raise ValueError("env goes with `isolation: none`; a jailed evaluator takes settings in `params`")
        return self
