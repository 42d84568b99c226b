"""Questions about an evaluator's functions and classes, answered without calling them."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def named_parameters(function: Any) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind not in _VARIADIC}


def required_names(function: Any) -> list[str]:
    parameters = named_parameters(function)
    return [name for name, parameter in parameters.items() if parameter.default is parameter.empty]


def takes_keywords(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def name_of(entry: Any) -> str:
    return str(getattr(entry, "__name__", type(entry).__name__))


def class_of(entry: Any) -> type:
    return entry if isinstance(entry, type) else type(entry)


def module_names(function: Any) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def reads(function: Any, parameter: str) -> bool:
    """Whether a function uses a parameter, or only lists it because its platform's template did."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or parameter in code.co_cellvars or "locals" in code.co_names:
        return True
    return any(
        parameter in (step.argval if isinstance(step.argval, tuple) else (step.argval,))
        for step in dis.get_instructions(code)
        if step.opcode in dis.haslocal
    )


def mentions(entry: Any) -> set[str]:
    """The global and attribute names in the code of a function, or of a class and its bases."""
    return {name for code in _code_of(entry) for name in code.co_names}


def texts(entry: Any) -> set[str]:
    return {value for code in _code_of(entry) for value in code.co_consts if isinstance(value, str)}


def _code_of(entry: Any) -> Iterator[CodeType]:
    members = [entry]
    if isinstance(entry, type):
        members = [member for base in entry.__mro__[:-1] for member in vars(base).values()]
    for member in members:
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        if callable(function) and (code := getattr(inspect.unwrap(function), "__code__", None)):
            yield from _nested(code)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
