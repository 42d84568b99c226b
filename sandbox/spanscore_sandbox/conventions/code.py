"""Questions about an evaluator's functions and classes, answered without calling them."""

import builtins
import dis
import inspect
import typing
from collections import defaultdict
from collections.abc import Iterator
from functools import update_wrapper
from itertools import pairwise
from types import CodeType, ModuleType
from typing import Any

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def named_parameters(function: Any) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind not in _VARIADIC}


def required_names(function: Any) -> list[str]:
    parameters = named_parameters(function)
    return [name for name, parameter in parameters.items() if parameter.default is parameter.empty]


def keywords_name(function: Any) -> str | None:
    """The name of its `**kwargs`, if it has one."""
    parameters = inspect.signature(function).parameters.values()
    return next((parameter.name for parameter in parameters if parameter.kind is parameter.VAR_KEYWORD), None)


def keywords_read(entry: Any) -> list[str]:
    """Each NAME in `kwargs["NAME"]` or `kwargs.get("NAME")`, in a function or a class's `__init__`."""
    return list(dict.fromkeys(filter(None, _keywords_uses(entry))))


def uses_keywords_whole(function: Any) -> bool:
    """Whether it does more with its `**kwargs` than look up names that could be parameters."""
    return not all(name and name.isidentifier() for name in _keywords_uses(function))


def _keywords_uses(entry: Any) -> Iterator[str | None]:
    """For each use of its `**kwargs`, the key that is looked up, if that is what the use is."""
    if (rest := keywords_name(entry)) is None:
        return
    for code in code_of(inspect.getattr_static(entry, "__init__") if isinstance(entry, type) else entry):
        steps = [step for step in dis.get_instructions(code) if step.argval not in ("get", "pop")]
        for load, key in pairwise(step for step in steps if step.opname != "EXTENDED_ARG"):
            if rest in (used := _locals_in(load)) and load.opname != "LOAD_CLOSURE":
                is_key = used[-1] == rest and key.opname == "LOAD_CONST" and type(key.argval) is str
                yield key.argval if is_key else None


def annotation_of(function: Any, parameter: inspect.Parameter) -> Any:
    """The annotation, evaluated if it is text. A name that only a type checker would find counts as Any."""
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    names = defaultdict(lambda: Any, vars(typing) | vars(builtins) | module_names(function))
    try:
        return eval(parameter.annotation, {}, names)
    except Exception:
        return Any


def first_annotation(function: Any) -> str:
    return str([parameter.annotation for parameter in named_parameters(function).values()][:1])


def accepted_names(entry: Any) -> list[str]:
    return [*named_parameters(entry), *keywords_read(entry)]


def restore_signature(entry: Any) -> None:
    """A decorator written without `functools.wraps` leaves only `(*args, **kwargs)` to be seen."""
    if inspect.isfunction(entry) and not accepted_names(entry):
        enclosed = inspect.getclosurevars(entry).nonlocals.values()
        if len(inner := [each for each in enclosed if inspect.isfunction(each) and each is not entry]) == 1:
            restore_signature(inner[0])
            update_wrapper(entry, inner[0])


def name_of(entry: Any) -> str:
    return str(getattr(entry, "__name__", type(entry).__name__))


def class_of(entry: Any) -> type:
    return entry if isinstance(entry, type) else type(entry)


def package_of(kind: Any) -> str:
    """The top-level package of a class or a function. A stand-in counts as its vendor's."""
    module = str(getattr(kind, "__module__", ""))
    return module.removeprefix(f"{__package__}.").partition(".")[0].lstrip("_")


def has_base(entry: Any, name: str, *packages: str) -> bool:
    """Like `isinstance` or `issubclass` but by name, so that it holds for a stand-in and the SDK alike."""
    return any(base.__name__ == name and package_of(base) in packages for base in class_of(entry).__mro__)


def module_names(function: Any) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def reads(function: Any, parameter: str) -> bool:
    """Whether a function uses a parameter, or only lists it because its platform's template did."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or parameter in code.co_cellvars or "locals" in code.co_names:
        return True
    if parameter not in code.co_varnames:  # Its signature was set by hand.
        return True
    return any(parameter in _locals_in(step) for step in dis.get_instructions(code))


def mentions(entry: Any) -> set[str]:
    """The global and attribute names in the code of a function, or of a class and its bases."""
    return {name for code in code_of(entry) for name in code.co_names}


def texts(entry: Any) -> set[str]:
    return {value for code in code_of(entry) for value in code.co_consts if isinstance(value, str)}


def vocabulary(function: Any) -> set[str]:
    """The names and texts in its code, and in all that this reaches within its own package."""
    found = ({value} if isinstance(value, str) else mentions(value) for value in _reachable(function))
    return set().union(*found)


def reachable_code(function: Any) -> list[CodeType]:
    return [body for value in _reachable(function) if callable(value) for body in code_of(value)]


def _reachable(function: Any) -> Iterator[Any]:
    """The texts that it reaches, and the functions and classes of its own package."""
    package, seen = package_of(function), set()
    pending = [function, *([type(function.__self__)] if inspect.ismethod(function) else [])]
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, str):
            yield value
        elif isinstance(value, list | tuple | set | frozenset | dict):
            pending += [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
            pending += [member for name, member in vars(value).items() if not name.startswith("__")]
        elif callable(value) and package_of(value) == package:
            yield value
            names = mentions(value)
            pending += [constant for code in code_of(value) for constant in code.co_consts]
            pending += getattr(value, "__defaults__", None) or ()
            pending += vars(value).values() if isinstance(value, type) else ()
            pending += [found for name, found in module_names(value).items() if name in names]


def _locals_in(step: dis.Instruction) -> tuple[str, ...]:
    if step.opcode not in dis.haslocal and step.opname != "LOAD_DEREF":
        return ()
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)  # Python 3.13 joins two steps.


def code_of(entry: Any) -> Iterator[CodeType]:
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
