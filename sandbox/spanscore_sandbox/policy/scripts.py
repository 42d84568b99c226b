"""Recognises the parts of a file that never run when it is imported."""

import ast
from collections.abc import Iterator
from typing import TypeGuard


def is_script_only(node: ast.AST) -> TypeGuard[ast.If]:
    """Whether this is `if __name__ == "__main__"` or `if TYPE_CHECKING`."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
            return True
        case ast.If(test=ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return True
    return False


def nodes_that_run(tree: ast.AST) -> Iterator[ast.AST]:
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        pending += node.orelse if is_script_only(node) else ast.iter_child_nodes(node)
