"""A RestrictedPython policy that accepts ordinary Python and never changes what it computes."""

import ast
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from RestrictedPython.transformer import RestrictingNodeTransformer

from spanscore_sandbox.policy import approved, names
from spanscore_sandbox.protocol import LoadProblem, SourceFile

# Not identifiers, so no evaluator can name or shadow them.
PRIVATE_GUARD = "<private>"
FORMAT_GUARD = "<format>"

_FRAMES_FOR_DEEPEST_TREE = 12_000  # A long chain of `+` or `elif` is a deep tree.

# The stock policy refuses or rewrites these. It still refuses syntax that neither of us knows.
_LEFT_ALONE = """
    Module Assign AugAssign AnnAssign Subscript Call For AsyncFor comprehension With AsyncWith Nonlocal
    FunctionDef AsyncFunctionDef Lambda ClassDef Await TryStar ExceptHandler
    Match match_case MatchSingleton MatchSequence MatchMapping MatchStar MatchAs MatchOr
    TypeAlias TypeVar ParamSpec TypeVarTuple
"""


class PolicyBroken(Exception):
    def __init__(self, problems: list[LoadProblem]) -> None:
        self.problems = problems


def compile_checked(file: SourceFile, can_import: Callable[[str], bool], may_open: bool) -> CodeType:
    tree = ast.parse(file.text, file.path)
    policy = _Policy(file.path, _bound_names(tree) | ({"open"} if may_open else set()), can_import)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(_FRAMES_FOR_DEEPEST_TREE)
    try:
        policy.visit(tree)
        if policy.problems:
            raise PolicyBroken(policy.problems)
        return compile(tree, file.path, "exec", dont_inherit=True)
    finally:
        sys.setrecursionlimit(limit)


class _Policy(RestrictingNodeTransformer):
    def __init__(self, path: str, bound: set[str], can_import: Callable[[str], bool]) -> None:
        super().__init__()
        self.problems: list[LoadProblem] = []
        self._path = path
        self._bound = bound
        self._can_import = can_import
        self._imports_optional = False

    def error(self, node: ast.AST, info: str) -> None:
        self.problems.append(LoadProblem(info, self._path, getattr(node, "lineno", None)))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in names.REFUSED_BUILTINS and (node.id not in self._bound or node.id.startswith("__")):
            self.error(node, f"{node.id} is not allowed; {names.REFUSED_BUILTINS[node.id]}")
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """`a._b` becomes `guard(a, "_b")._b`, which reads, writes and mangles as before."""
        self.node_contents_visit(node)
        if names.is_forbidden(node.attr):
            self.error(node, names.why_forbidden(node.attr))
        elif names.is_private(node.attr):
            node.value = _guarded(PRIVATE_GUARD, node.value, ast.Constant(node.attr))
        elif node.attr in ("format", "format_map"):
            if not isinstance(node.value, ast.Constant):
                node.value = _guarded(FORMAT_GUARD, node.value)
            elif field := names.forbidden_field(str(node.value.value)):
                self.error(node, names.why_forbidden(field))
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        self._check_pattern(node, node.value)
        return node

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        self._check_pattern(node, node.cls, *node.kwd_attrs)
        for pattern in (*node.patterns, *node.kwd_patterns):
            self.visit(pattern)
        return node

    def _check_pattern(self, node: ast.AST, dotted: ast.expr, *attributes: str) -> None:
        """A pattern cannot hold a call to a guard, so it is checked by name."""
        read = [part.attr for part in ast.walk(dotted) if isinstance(part, ast.Attribute)]
        for attribute in filter(names.is_forbidden, (*read, *attributes)):
            self.error(node, names.why_forbidden(attribute))

    def visit_If(self, node: ast.If) -> ast.AST:
        if approved.is_script_only(node):
            node.body = [ast.copy_location(ast.Pass(), node)]
        return self.node_contents_visit(node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        caught = {ast.unparse(part) for h in node.handlers if h.type for part in ast.walk(h.type)}
        outer = self._imports_optional
        self._imports_optional = outer or bool(caught & {"ImportError", "ModuleNotFoundError"})
        self.node_contents_visit(node)
        self._imports_optional = outer
        return node

    def visit_Import(self, node: ast.Import) -> ast.AST:
        for alias in node.names:
            self._check_import(node, alias.name)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        for alias in node.names:
            if names.is_forbidden(alias.name):
                self.error(node, names.why_forbidden(alias.name))
        members = [f"{node.module}.{alias.name}" for alias in node.names]
        if node.module and not node.level and not all(map(self._can_import, members)):
            self._check_import(node, node.module)
        return node

    def _check_import(self, node: ast.AST, name: str) -> None:
        if not self._can_import(name) and not (self._imports_optional and approved.may_be_absent(name)):
            self.error(node, approved.why_not(name))


for _kind in _LEFT_ALONE.split():
    setattr(_Policy, f"visit_{_kind}", RestrictingNodeTransformer.node_contents_visit)


def _guarded(guard: str, value: ast.expr, *details: ast.expr) -> Any:
    call = ast.Call(ast.Name(guard, ast.Load()), [value, *details], [])
    return ast.fix_missing_locations(ast.copy_location(call, value))


def _bound_names(tree: ast.AST) -> set[str]:
    bound = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.alias(asname=str(name)):
                bound.add(name)
            case object(name=str(name)):  # Definitions, imports, handlers and patterns.
                bound.add(name)
    return bound
