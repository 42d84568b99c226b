"""Turns the parameters that no param fills into variables."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from keyword import iskeyword
from typing import Any, TypeAlias

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.cells import PROSE, Parser, parsed, parser_for
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CannotBind,
    Translate,
    VariableSpec,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.reading import reading_text


@dataclass(frozen=True)
class Single:
    """An argument that is one variable of the same name."""

    paths: tuple[str, ...] = ()
    convert: Callable[[Any], object] | None = None
    absent: Callable[[], object] | None = None
    """Makes the value that the platform passes when it has none, so that the variable is optional."""
    parse: Parser | None = None
    """Reads text, unless the parameter's annotation says how to."""
    text_key: str | None = None
    """Set if the platform passes a dict. Text goes under this key."""


@dataclass(frozen=True)
class Assembled:
    """An argument such as `log` or `ctx`, which is assembled from several variables."""

    members: tuple[VariableSpec, ...]
    assemble: Callable[[Arguments], object]
    takes_any: bool = False
    """Any other variable that a task maps goes into it too."""
    applies: Callable[[Arguments], bool] | None = None
    """Where it is false, the evaluator is not called."""


Fillers: TypeAlias = Mapping[str, Single | Assembled]
"""How a platform fills each parameter, by its name."""

ALL_COLUMNS = "**"
"""Among the names that a platform passes to `**kwargs`: every column of the row."""

_OUTPUTS = ("output", "outputs")
_LEFT_OUT = object()


def bind_plain(function: Any, params: Arguments) -> BoundEvaluator:
    variables = tuple(
        VariableSpec(name, _is_required(name, parameter), parse=_parser(function, parameter))
        for name, parameter in _unbound(function, params).items()
    )
    bound = BoundEvaluator(variables, bool(code.keywords_name(function)), _caller(function, params))
    return reading_text(function, bound, revised=any(variable.parse for variable in variables))


def bind_vendor(
    function: Any,
    params: Arguments,
    fillers: Fillers,
    translate: Translate | None,
    passed_anyway: tuple[str, ...] = (),
) -> BoundEvaluator:
    """`passed_anyway` names what the platform passes to a `**kwargs` that is passed on or looped over."""
    passed_anyway = passed_anyway if code.uses_keywords_whole(function) else ()
    spreads = ALL_COLUMNS in passed_anyway
    variables = {"attributes": VariableSpec("attributes")} if spreads else {}
    makers: dict[str, Callable[[Arguments], object]] = {}
    assembled: list[Assembled] = []
    parameters = _unbound(function, params, *passed_anyway)
    for name, parameter in parameters.items():
        filler = fillers.get(name, Single())
        if isinstance(filler, Assembled):
            variables = {member.name: member for member in filler.members} | variables
            makers[name] = filler.assemble
            assembled.append(filler)
        else:
            # Platforms' templates list every argument, and pass None for those that they lack.
            needed = filler.absent is None and code.reads(function, name) and _is_required(name, parameter)
            parse = _parser(function, parameter, filler.parse)
            variables[name] = VariableSpec(
                name, needed or name in _OUTPUTS, filler.paths, parse, filler.text_key
            )
            makers[name] = partial(_single_value, parameter, filler)
    members, taken = variables.keys() - parameters.keys(), {*parameters, *params, "self"}
    absorbs = any(each.takes_any for each in assembled)
    conditions = [each.applies for each in assembled if each.applies]
    invoke = _caller(function, params)

    def call(arguments: Arguments) -> object:
        if conditions and not all(applies(arguments) for applies in conditions):
            return None
        keywords = {} if absorbs else {name: arguments[name] for name in arguments.keys() - members}
        if spreads:
            columns = parsed(arguments.get("attributes", {}))
            keywords = {name: value for name, value in columns.items() if name not in taken} | keywords
        for name, make in makers.items():
            if (value := make(arguments)) is not _LEFT_OUT:
                keywords[name] = value
        return invoke(keywords)

    specs, words = tuple(variables.values()), code.vocabulary(function)
    revised = passed_anyway or any(spec.parse for spec in specs if spec.name in {*parameters, *words})
    takes_any = absorbs or bool(code.keywords_name(function))
    return reading_text(function, BoundEvaluator(specs, takes_any, call, translate), bool(revised))


def bind_whole(
    entry: Any, params: Arguments, whole: Callable[[set[str]], Assembled], translate: Translate | None
) -> BoundEvaluator:
    """For a platform that passes one object. `whole` describes it, given the names that the code uses."""
    function, params = callable_of(entry, params, "evaluate")
    if not (names := list(code.named_parameters(function))):
        raise CannotBind(f"{code.name_of(entry)} takes no argument, so it has nothing to score")
    return bind_vendor(function, params, {names[0]: whole(code.vocabulary(function))}, translate)


def with_parameters(call: Callable[..., Any], fields: Mapping[str, tuple[bool, Any]]) -> Callable[..., Any]:
    """Gives `call(**keywords)` a signature, from each name's need and annotation."""
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [
        keyword(name, annotation=annotation)
        if required
        else keyword(name, annotation=annotation, default=_LEFT_OUT)
        for name, (required, annotation) in fields.items()
    ]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def _is_required(name: str, parameter: inspect.Parameter) -> bool:
    return name == "output" or parameter.default is parameter.empty


def _unbound(function: Any, params: Arguments, *also: str) -> dict[str, inspect.Parameter]:
    """The parameters that no param fills.

    They include what it reads from `**kwargs`, or `kwargs.get("output", "")` would score all as empty.
    """
    parameters = code.named_parameters(function)
    for name in (*code.keywords_read(function), *also):
        if name.isidentifier() and not iskeyword(name) and name not in parameters:
            parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_LEFT_OUT)
    return {name: parameter for name, parameter in parameters.items() if name not in params}


def _parser(function: Any, parameter: inspect.Parameter, default: Parser | None = None) -> Parser | None:
    annotation = code.annotation_of(function, parameter)
    if annotation in (parameter.empty, Any):
        return default
    return parser_for(annotation, may_be_prose=parameter.name in PROSE)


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
