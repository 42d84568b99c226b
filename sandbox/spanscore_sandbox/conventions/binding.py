"""Turns the parameters that no param fills into variables."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from keyword import iskeyword
from typing import Any, TypeAlias

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CannotBind,
    Translate,
    VariableSpec,
)
from spanscore_sandbox.conventions.params import callable_of


@dataclass(frozen=True)
class Single:
    """An argument that is one variable of the same name."""

    paths: tuple[str, ...] = ()
    convert: Callable[[Any], object] | None = None
    absent: Callable[[], object] | None = None
    """Makes the value that the platform passes when it has none, so that the variable is optional."""


@dataclass(frozen=True)
class Assembled:
    """An argument such as `log` or `ctx`, which is assembled from several variables."""

    members: tuple[VariableSpec, ...]
    assemble: Callable[[Arguments], object]


Fillers: TypeAlias = Mapping[str, Single | Assembled]

_OUTPUTS = ("output", "outputs")
_LEFT_OUT = object()


def bind_plain(function: Any, params: Arguments) -> BoundEvaluator:
    variables = tuple(
        VariableSpec(name, _is_required(name, parameter))
        for name, parameter in _unbound(function, params).items()
    )
    return BoundEvaluator(variables, bool(code.keywords_name(function)), _caller(function, params))


def bind_vendor(
    function: Any, params: Arguments, fillers: Fillers, translate: Translate | None
) -> BoundEvaluator:
    variables: dict[str, VariableSpec] = {}
    makers: dict[str, Callable[[Arguments], object]] = {}
    parameters = _unbound(function, params)
    for name, parameter in parameters.items():
        filler = fillers.get(name, Single())
        if isinstance(filler, Assembled):
            variables = {member.name: member for member in filler.members} | variables
            makers[name] = filler.assemble
        else:
            # Platforms' templates list every argument, and pass None for those that they lack.
            needed = filler.absent is None and code.reads(function, name) and _is_required(name, parameter)
            variables[name] = VariableSpec(name, needed or name in _OUTPUTS, filler.paths)
            makers[name] = partial(_single_value, parameter, filler)
    members = variables.keys() - parameters.keys()
    invoke = _caller(function, params)

    def call(arguments: Arguments) -> object:
        keywords = {name: value for name, value in arguments.items() if name not in members}
        for name, make in makers.items():
            if (value := make(arguments)) is not _LEFT_OUT:
                keywords[name] = value
        return invoke(keywords)

    return BoundEvaluator(tuple(variables.values()), bool(code.keywords_name(function)), call, translate)


def bind_whole(
    entry: Any, params: Arguments, whole: Assembled, translate: Translate | None
) -> BoundEvaluator:
    """For a platform that passes one positional argument, whatever the function calls it."""
    function, params = callable_of(entry, params, "evaluate")
    if not (names := list(code.named_parameters(function))):
        raise CannotBind(f"{code.name_of(entry)} takes no argument, so it has nothing to score")
    return bind_vendor(function, params, {names[0]: whole}, translate)


def _is_required(name: str, parameter: inspect.Parameter) -> bool:
    return name == "output" or parameter.default is parameter.empty


def _unbound(function: Any, params: Arguments) -> dict[str, inspect.Parameter]:
    """With those that it takes from `**kwargs`, or `kwargs.get("output", "")` would score all as empty."""
    parameters = code.named_parameters(function)
    for name in filter(_could_be_parameter, code.keywords_read(function)):
        parameters.setdefault(
            name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_LEFT_OUT)
        )
    return {name: parameter for name, parameter in parameters.items() if name not in params}


def _could_be_parameter(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name)


def _single_value(parameter: inspect.Parameter, filler: Single, arguments: Arguments) -> object:
    value = arguments.get(parameter.name)
    if value is not None:
        return filler.convert(value) if filler.convert else value
    if filler.absent and parameter.default in (None, parameter.empty):
        return filler.absent()
    return None if parameter.default is parameter.empty else parameter.default


def _caller(function: Any, params: Arguments) -> Callable[[Arguments], object]:
    positional = [p for p in code.named_parameters(function).values() if p.kind is p.POSITIONAL_ONLY]
    if positional:

        def call(arguments: Arguments) -> object:
            keywords = params | arguments
            return function(*[keywords.pop(p.name, p.default) for p in positional], **keywords)

        return call
    if params:
        return lambda arguments: function(**params, **arguments)
    return lambda arguments: function(**arguments)
