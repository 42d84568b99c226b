"""What a calling convention is, what it makes of an evaluator's file, and its stand-in decorators."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Arguments: TypeAlias = dict[str, Any]
Translate: TypeAlias = Callable[[Any], object]


class CannotBind(Exception):
    """The file cannot be called as it is configured. The message gives the fix."""


@dataclass(frozen=True)
class VariableSpec:
    name: str
    required: bool = False
    paths: tuple[str, ...] = ()
    """Where to look when the task maps nothing: the first present wins. Empty means by name."""
    parse: Callable[[str], object] | None = None
    """Reads it where it arrives as text. Raises ValueError."""
    text_key: str | None = None
    """Set if the platform passes a dict. Text goes under this key."""


@dataclass(frozen=True)
class BoundEvaluator:
    """An entry point with its params, ready to be called with variables."""

    parameters: tuple[VariableSpec, ...]
    takes_any: bool
    call: Callable[[Arguments], object]
    """Takes the variables that have a value. May return an awaitable."""
    translate: Translate | None = None
    """Turns what the call returned into a native shape."""
    revision: int = 0
    """Goes up when a change in how it is called can change its scores, and so changes their version."""


def _never(_: object) -> bool:
    return False


@dataclass(frozen=True)
class CallingConvention:
    """How one platform finds and calls an evaluator."""

    name: str
    bind: Callable[[Any, Arguments], BoundEvaluator]
    """Joins an entry point and its params."""
    owns: Callable[[Any], bool] = _never
    """Whether an object uses this platform's base class or decorator."""
    fits: Callable[[Any], bool] = _never
    """Whether a bare function has this platform's signature."""
    entry_name: str = "evaluate"
    choose: Callable[[list[str]], str] | None = None
    """The platform's own rule for a file with several entry points, given in order of definition."""
    modules: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Stand-ins for the platform's SDK, by import path."""
    sdks: tuple[str, ...] = ()
    """The packages that the stand-ins replace, unless an evaluator needs more of one."""
    results: Mapping[tuple[str, str], Translate] = field(default_factory=dict)
    """How to read the platform's result classes, by package and name, whatever evaluator returns them."""
    revision: int = 0
    """The least revision of its evaluators."""
    injected: Mapping[str, object] = field(default_factory=dict)
    """Names that the platform defines without an import."""


_MARK = "_platform_options"


def marking_decorator(platform: str) -> Callable[..., Any]:
    """A stand-in decorator that only marks a function as the platform's. It works bare and with options."""

    def decorator(function: Any = None, /, *_: object, **options: object) -> Any:
        def mark(function: Any) -> Any:
            setattr(function, _MARK, {platform: options})
            return function

        return mark(function) if callable(function) else mark

    return decorator


def tracing_decorator(function: Any = None, /, *_: object, **__: object) -> Any:
    """Stands in for decorators that only record a call, such as Opik's `track`."""
    return function if callable(function) else tracing_decorator


def options_of(entry: Any, platform: str) -> dict[str, Any] | None:
    """The options of the platform's decorator on it. None if it has no such decorator."""
    marks: dict[str, dict[str, Any]] = inspect.getattr_static(entry, _MARK, {})
    return marks.get(platform)
