"""Infers from an evaluator's source which values it expects to be lists or dicts."""

import ast
import linecache
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.cells import PROSE, REFERENCES

_PARSERS = {"loads", "load", "safe_load", "literal_eval", "decode", "raw_decode", "model_validate_json"}
_DICT_METHODS = {"get", "items", "keys", "values"}
_TEXT_METHODS = set(dir(str)) - set(dir(list))
_ALLOWS_TEXT = re.compile(r"^'?(?:Optional\[|Union\[)?str\b")
_TAKE_ITEMS = {"frozenset", "join", "list", "set", "sorted", "tuple"}


def structures_of(function: Any) -> frozenset[str]:
    """The parameters, attributes and keys that it uses as a list or a dict, and never as text."""
    # Where it parses text, a helper's parameter may hold the result under the same name.
    bodies = code.code_of(function) if _PARSERS & code.vocabulary(function) else code.reachable_code(function)
    found = {_functions_in(_source(body.co_filename)).get(body.co_firstlineno) for body in bodies}
    uses = {use for node in found if node for use in _uses(node)}
    return frozenset(name for name, is_structure in uses if name and (name, False) not in uses)


def _source(path: str) -> str:
    """The importer caches the evaluator's own files, with no time of change. A library's are left out."""
    match linecache.cache.get(path):
        case (_, None, list(lines), _):
            return "\n".join(lines)
    return ""


@cache
def _functions_in(source: str) -> dict[int, ast.AST]:
    with suppress(SyntaxError, RecursionError):
        return {
            min(each.lineno for each in (node, *node.decorator_list)): node
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        }
    return {}


def _uses(function: ast.AST) -> Iterator[tuple[str | None, bool]]:
    """Each use of a value: its name, and True for a use as a structure or False for one as text."""
    nodes = list(ast.walk(function))
    origins = _origins(nodes)
    for node in nodes:
        yield from ((_name_of(value, origins), is_structure) for value, is_structure in _evidence(node))
    looped = {_name_of(value, origins) for node in nodes for value in _looped_over(node)}
    # A loop over the output may be one over its characters, and then so may one over the reference.
    yield from ((name, True) for name in looped - {*PROSE, *(REFERENCES if looped & PROSE else ())})


def _origins(nodes: list[ast.AST]) -> dict[str, str | None]:
    """For each local, the name of the one value that it is set to, as in `label = ctx.expected or {}`."""
    assigned = {
        target: node.value
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    }
    origins: dict[str, str | None] = {}
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            match assigned.get(node):
                case ast.List([]) | ast.Dict([]):  # Only a default.
                    pass
                case value:
                    name = _name_of(value, {})
                    origins[node.id] = name if origins.get(node.id, name) == name else None
    return origins


def _name_of(value: ast.expr | None, origins: dict[str, str | None]) -> str | None:
    """`x`, for `x`, `row.x`, `row["x"]` or `row.get("x") or []`, and for a local that is set to one."""
    match value:
        case ast.Name(name):
            return origins.get(name, name)
        case (
            ast.Attribute(attr=str(name))
            | ast.Subscript(slice=ast.Constant(str(name)))
            | ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(name)), *_])
        ):
            return name
        case ast.BoolOp(values=[first, *_]) | ast.IfExp(body=first):
            return _name_of(first, origins)
    return None


def _evidence(node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    match node:
        case ast.arg(name, ast.expr() as annotation) if _ALLOWS_TEXT.search(ast.unparse(annotation)):
            yield ast.Name(name), False
        case ast.Attribute(value, method) if method in _DICT_METHODS or method in _TEXT_METHODS:
            yield value, method in _DICT_METHODS
        case ast.Subscript(value, ast.Constant(str())) | ast.BoolOp(values=[value, ast.List() | ast.Dict()]):
            yield value, True
        case ast.Call(ast.Attribute(attr="get"), [_, ast.List() | ast.Dict()]):
            yield node, True
        case ast.Call(ast.Name("isinstance"), [value, kinds]):
            names = {each.id for each in ast.walk(kinds) if isinstance(each, ast.Name)}
            yield from ((value, kind != "str") for kind in names & {"dict", "list", "str"})
        case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [value, *_]) if called in {
            *_PARSERS,
            "str",
        }:
            yield value, False
        case ast.Call(ast.Attribute(ast.Name("re")), values):
            yield from ((value, False) for value in values)


def _looped_over(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.For(iter=value) | ast.comprehension(iter=value):
            return [value]
        case ast.Call(ast.Name(called) | ast.Attribute(attr=called), values) if called in _TAKE_ITEMS:
            return values
    return []
