"""Binds params to a function or class, and turns its other parameters into variables."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.scorer import Arguments, NoScorer, Scorer, Translate, Variable


@dataclass(frozen=True)
class Single:
    """An argument that is one variable of the same name."""

    paths: tuple[str, ...] = ()
    convert: Callable[[Any], object] | None = None
    absent: Callable[[], object] | None = None
    """Makes the value that the platform passes when it has none, so that the variable is optional."""


@dataclass(frozen=True)
class Composite:
    """An argument such as `log` or `ctx`, which is assembled from several variables."""

    members: tuple[Variable, ...]
    assemble: Callable[[Arguments], object]


Fillers: TypeAlias = Mapping[str, Single | Composite]

_OUTPUTS = ("output", "outputs")


def bind_plain(function: Any, params: Arguments) -> Scorer:
    variables = tuple(
        Variable(name, _is_required(name, parameter))
        for name, parameter in _unbound(function, params).items()
    )
    return Scorer(variables, code.takes_keywords(function), _caller(function, params))


def bind_vendor(function: Any, params: Arguments, fillers: Fillers, translate: Translate | None) -> Scorer:
    variables: dict[str, Variable] = {}
    makers: dict[str, Callable[[Arguments], object]] = {}
    parameters = _unbound(function, params)
    for name, parameter in parameters.items():
        filler = fillers.get(name, Single())
        if isinstance(filler, Composite):
            variables = {member.name: member for member in filler.members} | variables
            makers[name] = filler.assemble
        else:
            # Platforms' templates list every argument, and pass None for those that they lack.
            needed = filler.absent is None and code.reads(function, name) and _is_required(name, parameter)
            variables[name] = Variable(name, needed or name in _OUTPUTS, filler.paths)
            makers[name] = partial(_single_value, parameter, filler)
    members = variables.keys() - parameters.keys()
    invoke = _caller(function, params)

    def call(arguments: Arguments) -> object:
        keywords = {name: value for name, value in arguments.items() if name not in members}
        for name, make in makers.items():
            keywords[name] = make(arguments)
        return invoke(keywords)

    return Scorer(tuple(variables.values()), code.takes_keywords(function), call, translate)


def bind_whole(entry: Any, params: Arguments, whole: Composite, translate: Translate | None) -> Scorer:
    """For a platform that passes one positional argument, whatever the function calls it."""
    function, params = callable_of(entry, params, "evaluate")
    if not (names := list(code.named_parameters(function))):
        raise NoScorer(f"{code.name_of(entry)} takes no argument, so it has nothing to score")
    return bind_vendor(function, params, {names[0]: whole}, translate)


def callable_of(entry: Any, params: Arguments, *methods: str) -> tuple[Any, Arguments]:
    """What to call for each subject, and the params to call it with.

    A class's params go to `__init__`, else to its method, else to the attributes that its code reads.
    """
    if inspect.isroutine(inspect.unwrap(entry)):
        if not code.takes_keywords(entry):
            _refuse_unknown(entry, params, code.named_parameters(entry))
        return entry, params
    accepted = list(code.named_parameters(entry)) if isinstance(entry, type) else []
    instance = _construct(entry, {name: params[name] for name in accepted if name in params})
    method = next((found for name in methods if callable(found := getattr(instance, name, None))), None)
    if method is None:
        raise NoScorer(f"{code.name_of(entry)} has no method {methods[0]}(); define it")
    passed = {name: params[name] for name in code.named_parameters(method) if name in params}
    rest = [name for name in params if name not in accepted and name not in passed]
    settable = _settable(instance, takes_params=bool(accepted))
    _refuse_unknown(entry, [name for name in rest if name not in settable], accepted)
    for name in rest:
        setattr(instance, name, params[name])
    return method, passed


def _settable(instance: Any, takes_params: bool) -> set[str]:
    """Arize's evaluators read `self.NAME` with no `__init__`, and MLflow's declare class attributes."""
    kind = type(instance)
    names = {*dir(kind), *getattr(kind, "__annotations__", ())}
    if not takes_params:
        names |= code.mentions(kind) | code.texts(kind)
    return {name for name in names if not inspect.isroutine(getattr(kind, name, None))}


def _construct(entry: Any, params: Arguments) -> Any:
    if not isinstance(entry, type):
        return entry
    if missing := [name for name in code.required_names(entry) if name not in params]:
        example = ", ".join(f"{name}: ..." for name in missing)
        raise NoScorer(f"{entry.__name__} needs {_quoted(missing)}; add `params: {{{example}}}`")
    return entry(**params)


def _refuse_unknown(entry: Any, params: Iterable[str], accepted: Collection[str]) -> None:
    if unknown := [name for name in params if name not in accepted]:
        takes = f"it takes {_quoted(accepted)}" if accepted else "remove it"
        raise NoScorer(f"{code.name_of(entry)} has no param {_quoted(unknown)}; {takes}")


def _is_required(name: str, parameter: inspect.Parameter) -> bool:
    return name == "output" or parameter.default is parameter.empty


def _unbound(function: Any, params: Arguments) -> dict[str, inspect.Parameter]:
    parameters = code.named_parameters(function)
    return {name: parameter for name, parameter in parameters.items() if name not in params}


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


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
