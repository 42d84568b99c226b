"""Turns a filter's text into a test of subjects."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

from lark import Token, Transformer, Tree, v_args
from lark.exceptions import VisitError

from spanscore.spans.fields import POSSIBLE_VALUES
from spanscore.spans.subject import Subject, Value, Window
from spanscore.tasks import comparisons
from spanscore.tasks.filter_syntax import parse_tree
from spanscore.tasks.paths import Path, parse_path

Test: TypeAlias = Callable[[Any], bool]
PathParser: TypeAlias = Callable[[str], Path]

_SPAN_PATHS: PathParser = partial(parse_path, bare_keys=False)


@dataclass(frozen=True, slots=True)
class Constant:
    value: Value

    def read(self, _subject: Subject) -> Value:
        return self.value


Operand: TypeAlias = Path | Constant


@dataclass(frozen=True, slots=True)
class PathComparison:
    """A path that a filter holds against a constant, kept so that a mismatch can be pointed out."""

    path: Path
    operator: str
    value: Value


@dataclass(frozen=True, slots=True)
class Filter:
    text: str
    matches: Test
    on_resource: Test | None
    """The conditions that read the resource alone, and so hold for all of its spans or none."""
    on_rest: Test | None
    paths: tuple[Path, ...]
    comparisons: tuple[PathComparison, ...]
    ranges_over_spans: bool


@cache
def parse_filter(text: str, paths: PathParser = _SPAN_PATHS) -> Filter:
    tree = parse_tree(text)
    compiler = _Compiler(paths)
    on_resource: list[Test] = []
    on_rest: list[Test] = []
    for condition in _conjuncts(tree):
        earlier = len(compiler.paths)
        test = compiler.compile(condition)
        roots = {path.root for path in compiler.paths[earlier:]}
        (on_resource if roots == {"resource"} and not _quantifies(condition) else on_rest).append(test)
    return Filter(
        text,
        matches=_every(on_resource + on_rest),
        on_resource=_every(on_resource) if on_resource else None,
        on_rest=_every(on_rest) if on_rest else None,
        paths=tuple(compiler.paths),
        comparisons=tuple(compiler.comparisons),
        ranges_over_spans=_quantifies(tree),
    )


def _conjuncts(tree: Tree[Token]) -> Iterator[Tree[Token]]:
    if tree.data != "both":
        yield tree
        return
    for child in tree.children:
        assert isinstance(child, Tree)
        yield from _conjuncts(child)


def _quantifies(tree: Tree[Token]) -> bool:
    return any(tree.find_data("quantify"))


def _every(tests: Sequence[Test]) -> Test:
    if len(tests) == 1:
        return tests[0]
    first, second = _every(tests[: len(tests) // 2]), _every(tests[len(tests) // 2 :])
    return lambda subject: first(subject) and second(subject)


def _unless(negated: object, test: Test) -> Test:
    return (lambda subject: not test(subject)) if negated else test


@v_args(inline=True)
class _Compiler(Transformer[Token, Test]):
    """Each method compiles the grammar's rule of the same name."""

    def __init__(self, parse: PathParser) -> None:
        super().__init__()
        self._parse = parse
        self.paths: list[Path] = []
        self.comparisons: list[PathComparison] = []

    def compile(self, tree: Tree[Token]) -> Test:
        for node in tree.iter_subtrees():
            _refuse_unquoted_text(node, self._parse)
            if node.data == "quantify" and len(list(node.find_data("quantify"))) > 1:
                raise ValueError("any() and all() do not nest")
        try:
            return self.transform(tree)
        except VisitError as error:
            raise error.orig_exc from None

    def text(self, token: str) -> Constant:
        return Constant(token[1:-1].replace("''", "'"))

    def number(self, token: str) -> Constant:
        return Constant(int(token) if token.lstrip("-").isdigit() else float(token))

    def boolean(self, token: str) -> Constant:
        return Constant(token.lower() == "true")

    def path(self, token: str) -> Path:
        self.paths.append(self._parse(str(token)))
        return self.paths[-1]

    def either(self, *tests: Test) -> Test:
        return lambda subject: any(test(subject) for test in tests)

    def both(self, *tests: Test) -> Test:
        return _every(tests)

    def negate(self, test: Test) -> Test:
        return _unless(True, test)

    def quantify(self, word: str, test: Test) -> Test:
        holds = any if word.lower().startswith("any") else all

        def over_members(window: Window) -> bool:
            return holds(map(test, window.members))

        return over_members

    def is_true(self, operand: Operand) -> Test:
        if isinstance(operand, Constant) and not isinstance(operand.value, bool):
            raise ValueError(f"{operand.value!r} alone is no condition; compare a path with it")
        return self.compare(operand, "=", Constant(True))

    def compare(self, left: Operand, operator: str, right: Operand) -> Test:
        holds, read = comparisons.OPERATORS[operator], left.read
        if isinstance(right, Path):
            return lambda subject: holds(read(subject), right.read(subject))
        value = self._noted(left, str(operator), right.value)
        if operator == "=" and isinstance(value, str):
            return lambda subject: read(subject) == value
        return lambda subject: holds(read(subject), value)

    def contain(self, whole: Operand, negated: object, part: Operand) -> Test:
        return _unless(negated, self.compare(whole, "CONTAINS", part))

    def among(self, operand: Operand, negated: object, *choices: Constant) -> Test:
        kind_of = comparisons.kind_of
        allowed = {(kind_of(self._noted(operand, "IN", choice.value)), choice.value) for choice in choices}

        def is_allowed(subject: Subject) -> bool:
            value = operand.read(subject)
            return isinstance(value, str | int | float) and (kind_of(value), value) in allowed

        return _unless(negated, is_allowed)

    def like(self, operand: Operand, negated: object, pattern: str) -> Test:
        fits = comparisons.like(self._noted(operand, "LIKE", self.text(pattern).value))
        return _unless(negated, lambda subject: fits(operand.read(subject)))

    def is_null(self, operand: Operand, negated: object) -> Test:
        return _unless(negated, lambda subject: operand.read(subject) is None)

    def is_empty(self, operand: Operand, negated: object) -> Test:
        return _unless(negated, lambda subject: comparisons.is_empty(operand.read(subject)))

    def _noted(self, operand: Operand, operator: str, value: Value) -> Value:
        if isinstance(operand, Path):
            self.comparisons.append(PathComparison(operand, operator, value))
            if operator in ("=", "==", "!=", "<>", "IN"):
                _refuse_impossible(operand, value)
        return value


def _refuse_unquoted_text(node: Tree[Token], parse: PathParser) -> None:
    right = node.children[-1] if node.data in ("compare", "contain") else None
    if not isinstance(right, Tree) or right.data != "path":
        return
    word = str(right.children[0])
    if word.lower() in ("null", "none"):
        raise ValueError("write IS NULL or IS NOT NULL")
    try:
        is_text = word.startswith('"') or not parse(word)
    except ValueError:
        is_text = True
    if is_text:
        raise ValueError(f"text goes in single quotes: write '{word.strip(chr(34))}'")


def _refuse_impossible(path: Path, value: Value) -> None:
    """Text that the field never holds would make `=` match nothing, and `!=` everything."""
    if not isinstance(value, str):
        return
    if path.text in ("span_kind", "status_code") and value != value.upper():
        raise ValueError(f"{path.text} is always in capitals: write '{value.upper()}'")
    if value not in (possible := POSSIBLE_VALUES.get(path.text, (value,))):
        raise ValueError(f"{path.text} is never '{value}'; choose from {', '.join(possible)}")
