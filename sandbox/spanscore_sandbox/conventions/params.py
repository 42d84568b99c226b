"""Gives params to the function, the `__init__` or the attributes that take them, and refuses the others."""

import inspect
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import partial
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.convention import Arguments, CannotBind


def callable_of(entry: Any, params: Arguments, *methods: str) -> tuple[Any, Arguments]:
    """What to call for each subject, and the params to call it with."""
    if isinstance(entry, partial) or inspect.isroutine(inspect.unwrap(entry)):
        _check_params(entry, params)
        return entry, params
    method = next((name for name in methods if name in dir(entry)), None)
    if method is None:
        raise CannotBind(f"{code.name_of(entry)} has no method {methods[0]}(); define it")
    return _method_of(entry, params, method)


def instance_of(entry: Any, params: Arguments) -> Any:
    """For an SDK's metric, which takes its settings only when it is made."""
    is_class = isinstance(entry, type)
    if not (is_class and code.keywords_name(entry)):
        accepted = code.accepted_names(entry) if is_class else []
        _refuse_unknown([name for name in params if name not in accepted], accepted)
    return _construct(entry, params) if is_class else entry


def _check_params(function: Any, params: Arguments) -> None:
    accepted = code.accepted_names(function)
    unknown = [name for name in params if name not in accepted]
    rest = code.keywords_name(function)
    if rest is None:
        _refuse_unknown(unknown, accepted)
    elif not code.reads(function, rest):  # Platforms demand a `**kwargs`, which would swallow a typo.
        _refuse_unknown([name for name in unknown if get_close_matches(name, accepted)], accepted)


def _method_of(entry: Any, params: Arguments, method: str) -> tuple[Any, Arguments]:
    """Params go to `__init__`, else to the method, else to the attributes that the class's code reads."""
    for_init = code.accepted_names(entry) if isinstance(entry, type) else []
    for_method = code.accepted_names(getattr(entry, method))
    for_attributes = [name for name in params if name not in for_init and name not in for_method]
    settable = _settable(code.class_of(entry), takes_params=bool(for_init))
    _refuse_unknown([name for name in for_attributes if name not in settable], for_init)
    instance = _construct(entry, _only(for_init, params)) if isinstance(entry, type) else entry
    for name in for_attributes:
        setattr(instance, name, params[name])
    return getattr(instance, method), _only(for_method, params)


def _settable(kind: type, takes_params: bool) -> set[str]:
    """Arize's evaluators read `self.NAME` with no `__init__`, and MLflow's declare class attributes."""
    names = {*dir(kind), *getattr(kind, "__annotations__", ())}
    if not takes_params:
        names |= code.mentions(kind) | code.texts(kind)
    return {name for name in names if not inspect.isroutine(getattr(kind, name, None))}


def _construct(kind: type, params: Arguments) -> Any:
    if missing := [name for name in code.required_names(kind) if name not in params]:
        example = ", ".join(f"{name}: ..." for name in missing)
        raise CannotBind(f"it needs {_quoted(missing)}; add `params: {{{example}}}`")
    return kind(**params)


def _refuse_unknown(unknown: Collection[str], accepted: Collection[str]) -> None:
    if unknown:
        fix = f"it takes {_quoted(accepted)}" if accepted else "remove it"
        raise CannotBind(f"it has no param {_quoted(unknown)}; {fix}")


def _only(names: Collection[str], params: Arguments) -> Arguments:
    return {name: value for name, value in params.items() if name in names}


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
