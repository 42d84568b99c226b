"""The `sandbox` section."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from spanscore.config.values import Duration, Section, Size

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


class SandboxSettings(Section):
    """The limits that Python evaluators run under."""

    timeout: Duration = 5.0
    """The longest that one call may take."""
    memory: Annotated[Size, AfterValidator(_enough)] = 256 * 2**20
    """What an evaluator may allocate, beyond the interpreter and the libraries that it imports."""
    workers: Annotated[Literal["auto"] | int, BeforeValidator(_workers)] = "auto"
    """The most worker processes. `auto` is what the container's CPU and memory allow."""
    isolation: Literal["kernel", "language"] = "kernel"
    """`language` runs evaluators without the kernel's jail. It stops mistakes, not attacks."""
