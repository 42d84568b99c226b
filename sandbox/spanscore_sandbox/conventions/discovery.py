"""Finds a file's entry point, and the convention that it follows."""

import inspect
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
    entry_names = {convention.entry_name for convention in conventions}
    named = {name: value for name, value in vars(module).items() if name in entry_names and callable(value)}
    owned = {name: value for name, value in defined.items() if any(c.owns(value) for c in conventions)}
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


def _definitions(module: ModuleType) -> Candidates:
    """The functions and classes that the file defines itself, each under its first name."""
    found: Candidates = {}
    for name, value in vars(module).items():
        own = (isinstance(value, type) or _is_function(value)) and value.__module__ == module.__name__
        if own and value not in found.values():
            found[name] = value
    return found


def _outermost(candidates: Candidates) -> Candidates:
    """Leaves out aliases, and the helpers and base classes of other candidates."""
    distinct = {id(entry): (name, entry) for name, entry in candidates.items()}.values()

    def serves_another(name: str, entry: Any) -> bool:
        return any(
            name in code.mentions(other) or entry in getattr(other, "__mro__", ())
            for _, other in distinct
            if other is not entry
        )

    return {name: entry for name, entry in distinct if not serves_another(name, entry)} or candidates


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type) and inspect.isfunction(inspect.unwrap(value))


def _has_evaluate(value: Any) -> bool:
    return isinstance(value, type) and callable(getattr(value, "evaluate", None))
