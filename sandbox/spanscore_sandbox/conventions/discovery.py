"""Finds a file's entry point, and the convention that it follows."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.binding import bind_plain
from spanscore_sandbox.conventions.convention import CallingConvention, CannotBind
from spanscore_sandbox.conventions.params import callable_of

PLAIN = CallingConvention(
    "plain", lambda entry, params: bind_plain(*callable_of(entry, params, "evaluate", "__call__"))
)


Candidates: TypeAlias = dict[str, Any]


def named_entry(module: ModuleType, name: str) -> Any:
    if name not in vars(module):
        defined = ", ".join(_definitions(module)) or "no function or class"
        raise CannotBind(f"the file has no `{name}`; it defines {defined}")
    entry = vars(module)[name]
    if not callable(entry) and type(entry).__module__ == "builtins":
        raise CannotBind(f"`{name}` is of type {type(entry).__name__}; name a function or a class")
    return entry


def find_entry(module: ModuleType, conventions: Sequence[CallingConvention]) -> Any:
    candidates = next(filter(None, _likeliest_first(module, conventions)), None)
    if not candidates:
        raise CannotBind("the file has no evaluator; define one, such as `def evaluate(output): ...`")
    candidates = _outermost(candidates)
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    first, *others = [convention_of(entry, conventions) for entry in candidates.values()]
    mixed = any(other is not first for other in others)
    if first.choose and not mixed:
        return candidates[first.choose(list(candidates))]
    fix = "set `convention:`, or name one" if mixed else "name one"
    raise CannotBind(
        f"any of {', '.join(candidates)} could be the evaluator; "
        f"{fix}, as in `python: FILE:{next(iter(candidates))}`"
    )


def convention_of(entry: Any, conventions: Sequence[CallingConvention]) -> CallingConvention:
    if len(conventions) == 1:
        return conventions[0]
    found = [convention for convention in conventions if convention.owns(entry)]
    if not found and _is_function(entry):
        found = [convention for convention in conventions if convention.fits(entry)]
    if len(found) > 1:
        names = " or ".join(convention.name for convention in found)
        raise CannotBind(
            f"{code.name_of(entry)} could follow either convention; set `convention:` to {names}"
        )
    return found[0] if found else PLAIN


def _likeliest_first(module: ModuleType, conventions: Sequence[CallingConvention]) -> Iterator[Candidates]:
    defined = _definitions(module)
    everything = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    named = {name: value for name, value in everything.items() if _has_entry_name(name, value, conventions)}
    metrics = {name: value for name, value in everything.items() if any(c.owns(value) for c in conventions)}
    used = {name for value in defined.values() for name in code.mentions(value)}
    made = {
        name: value for name, value in metrics.items() if name not in used and _is_made_here(value, module)
    }
    if any(isinstance(value, type) for name, value in metrics.items() if name in defined):
        made = {}  # Its own class is made afresh, with the params.
    owned = {name: value for name, value in metrics.items() if name in defined} | made
    public = {name: value for name, value in defined.items() if not name.startswith(("_", "test_"))}
    # A function without parameters is the file's `main`, which calls the evaluator.
    functions = {
        name: value
        for name, value in public.items()
        if _is_function(value) and inspect.signature(value).parameters
    }
    for convention in conventions:
        # A platform with its own rule for choosing gives the name `evaluate` no priority.
        fitting = {name: value for name, value in functions.items() if convention.fits(value)}
        if convention.choose and named.keys() <= fitting.keys() and named:
            named = fitting
    yield owned | named
    yield functions | {name: value for name, value in public.items() if _has_evaluate(value)}
    yield {name: value for name, value in public.items() if "__call__" in vars(value)}
    yield {name: value for name, value in metrics.items() if not inspect.isabstract(value)}  # Only imported.


def _has_entry_name(name: str, value: Any, conventions: Sequence[CallingConvention]) -> bool:
    if name == "evaluate" and any(convention.owns(value) for convention in conventions):
        return True
    return callable(value) and any(
        name == each.entry_name and (name == "evaluate" or len(conventions) == 1 or each.fits(value))
        for each in conventions
    )


def _is_made_here(value: Any, module: ModuleType) -> bool:
    """Whether it is an instance that the file made, such as `metric = Equals()`, and did not import."""
    if isinstance(value, type) or _is_function(value):
        return False
    package = f"{code.package_of(type(value))}."
    others = (
        other for name, other in list(sys.modules.items()) if name.startswith(package) and other is not module
    )
    return not any(value is member for other in others for member in vars(other).values())


def _definitions(module: ModuleType) -> Candidates:
    """The functions and classes that the file defines itself, each under its first name."""
    found: Candidates = {}
    for name, value in vars(module).items():
        own = (isinstance(value, type) or _is_function(value)) and value.__module__ == module.__name__
        if own and all(value is not other for other in found.values()):
            found[name] = value
    return found


def _outermost(candidates: Candidates) -> Candidates:
    """Leaves out aliases, and the helpers and base classes of other candidates."""
    distinct = {id(entry): (name, entry) for name, entry in candidates.items()}.values()

    def serves_another(name: str, entry: Any) -> bool:
        return any(
            name in code.mentions(other) or any(entry is base for base in code.class_of(other).__mro__)
            for _, other in distinct
            if other is not entry
        )

    return {name: entry for name, entry in distinct if not serves_another(name, entry)} or candidates


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type) and inspect.isfunction(inspect.unwrap(value))


def _has_evaluate(value: Any) -> bool:
    return isinstance(value, type) and callable(getattr(value, "evaluate", None))
