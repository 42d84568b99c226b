"""The built-ins that an evaluator sees, and the checks that can only be made as it runs."""

import builtins
import operator
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from spanscore_sandbox.policy import names
from spanscore_sandbox.policy.syntax import FORMAT_GUARD, PRIVATE_GUARD
from spanscore_sandbox.protocol import PACKAGE
from spanscore_sandbox.refusals import refuse

_STAND_INS = "spanscore_sandbox.conventions."

_own_types: set[type] = set()


def guarded_builtins(may_open: bool) -> dict[str, Any]:
    """All but `__import__`, which the importer supplies."""
    found = {name: value for name, value in vars(builtins).items() if not name.startswith("_")}
    found |= {name: _refusing(name) for name in names.REFUSED_BUILTINS if not name.startswith("_")}
    if may_open:
        found["open"] = builtins.open
    found |= {function.__name__: _by_name(function) for function in (getattr, setattr, delattr)}
    return found | {
        "__build_class__": builtins.__build_class__,
        "vars": _vars,
        "locals": _vars,
        PRIVATE_GUARD: _private,
        FORMAT_GUARD: _format,
    }


def _private(target: Any, attribute: str) -> Any:
    if type(target) not in _own_types and not _is_own(target):
        refuse(f"the attribute {attribute} is not allowed; it is private to {type(target).__name__}")
    return target


def _is_own(target: Any) -> bool:
    if isinstance(target, super):
        target = target.__self__  # type: ignore[attr-defined]
    if _in_package(type(target).__module__):
        _own_types.add(type(target))
        return True
    if isinstance(target, ModuleType):
        return _in_package(target.__name__)
    if isinstance(target, type | FunctionType):
        return _in_package(target.__module__)
    return type(target).__name__ == "SimpleNamespace" or type(target).__module__.startswith(_STAND_INS)


def _in_package(module: object) -> bool:
    return isinstance(module, str) and module.startswith(f"{PACKAGE}.")


def _format(template: Any) -> Any:
    if isinstance(template, str) and (field := names.forbidden_field(template)):
        refuse(names.why_forbidden(field))
    return template


def _check_name(attribute: object) -> None:
    for part in attribute.split(".") if isinstance(attribute, str) else ():
        if names.is_forbidden(part):
            refuse(names.why_forbidden(part))


def _by_name(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(target: Any, attribute: str, /, *rest: Any) -> Any:
        if isinstance(attribute, str) and "_" in attribute:
            _check_name(attribute)
            if names.is_private(attribute) and (function is setattr or hasattr(target, attribute)):
                _private(target, attribute)
        return function(target, attribute, *rest)

    return guarded


def _vars(*target: Any) -> Any:
    if target:
        return vars(_private(*target, "__dict__"))  # type: ignore[call-arg]
    caller = sys._getframe(1)
    if caller.f_locals is caller.f_globals:
        refuse("locals() is not allowed outside a function")
    return dict(caller.f_locals)


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refused(*arguments: object, **_: object) -> NoReturn:
        if name == "open" and arguments:
            refuse(f"file access is not allowed: {arguments[0]}; pass data in `params`")
        refuse(f"{name} is not allowed; {names.REFUSED_BUILTINS[name]}")

    return refused


def _attrgetter(*attributes: str) -> Any:
    for attribute in attributes:
        _check_name(attribute)
    return operator.attrgetter(*attributes)


def _methodcaller(attribute: str, /, *arguments: Any, **keywords: Any) -> Any:
    _check_name(attribute)
    return operator.methodcaller(attribute, *arguments, **keywords)


OPERATOR_MEMBERS = {"attrgetter": _attrgetter, "methodcaller": _methodcaller}
"""Guarded copies of the members of `operator` that read attributes by name."""
