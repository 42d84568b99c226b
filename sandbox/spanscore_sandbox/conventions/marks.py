"""Stand-in decorators, which leave a function as it is but for a note of whose they are."""

from collections.abc import Callable
from typing import Any

_MARK = "_platform_options"


def marking_decorator(platform: str) -> Callable[..., Any]:
    """Works bare and with options."""

    def decorator(function: Any = None, /, *_: object, **options: object) -> Any:
        def mark(function: Any) -> Any:
            setattr(function, _MARK, {platform: options})
            return function

        return mark(function) if callable(function) else mark

    return decorator


def tracing_decorator(function: Any = None, /, *_: object, **__: object) -> Any:
    """Stands for those that only record a call, such as Opik's `track`."""
    return function if callable(function) else tracing_decorator


def options_of(entry: Any, platform: str) -> dict[str, Any] | None:
    """None if the platform's decorator is not on it."""
    marks: dict[str, dict[str, Any]] = getattr(entry, _MARK, {})
    return marks.get(platform)
