"""What an evaluator may import, and which of its lines run when it is imported itself."""

import ast
import sys
from collections.abc import Collection, Iterator
from typing import TypeGuard

from spanscore_sandbox.conventions import stand_in_module

_STANDARD = """
    __future__ abc array ast asyncio base64 binascii bisect calendar cmath codecs collections colorsys
    contextlib contextvars copy csv dataclasses datetime decimal difflib email enum fnmatch fractions
    functools graphlib gzip hashlib heapq hmac html io ipaddress itertools json keyword logging math numbers
    operator pprint queue random re reprlib secrets shlex statistics string struct textwrap time tomllib
    token tokenize traceback types typing typing_extensions unicodedata urllib.parse uuid warnings weakref
    xml.dom xml.etree zlib zoneinfo
"""
STANDARD = frozenset(_STANDARD.split())
BUNDLED = frozenset({"nltk", "numpy"})
FOR_FOLDERS = frozenset({"glob", "os", "pathlib", "posixpath"})
"""For an evaluator that has a folder to read."""

_EXCEPT = """
    asyncio.subprocess json.tool logging.config logging.handlers
    nltk.app nltk.downloader nltk.internals numpy.ctypeslib numpy.distutils numpy.f2py
"""
HIDDEN = frozenset(_EXCEPT.split())

_NO_OUTSIDE = "evaluators have no files, network or processes"
TO_CALL_OUT = "an evaluator that asks a model or a database needs `sandbox: {isolation: none}`"
_FOR_CALLING_OUT = frozenset({"http", "socket", "sqlite3", "ssl", "urllib"})
_ONLY_STAND_INS = "only the scoring classes of {} are provided; for the rest, list its SDK in `requirements`"
_INSTEAD = {
    "os": f"{_NO_OUTSIDE}, so pass data and settings in `params`",
    "pathlib": f"{_NO_OUTSIDE}, so pass a file as `params: {{NAME: {{file: PATH}}}}`, or a `folder`",
    "sys": 'remove it, or move it under `if __name__ == "__main__":`',
}


def is_approved(name: str, extra_modules: Collection[str]) -> bool:
    """Whether `name` is a real library that may be imported."""
    parts = name.split(".")
    package = ".".join(parts[:2])
    if parts[0] in extra_modules and parts[0] not in BUNDLED:
        return True  # Some packages' own docs import from private modules.
    if package in HIDDEN or any(part.startswith("_") for part in parts[1:]):
        return False
    return package in STANDARD or parts[0] in STANDARD or parts[0] in BUNDLED


def is_provided(name: str, extra_modules: Collection[str]) -> bool:
    """Whether importing `name` gives a library or a stand-in, and so never a file beside the evaluator."""
    return stand_in_module(name) is not None or is_approved(name, extra_modules)


def stand_in_lacks(name: str, members: Collection[str]) -> str | None:
    """The first of a module's members that its stand-in does not have."""
    stand_in = stand_in_module(name)
    return next((each for each in members if stand_in and each != "*" and not hasattr(stand_in, each)), None)


def may_be_absent(name: str) -> bool:
    return name.partition(".")[0] not in sys.stdlib_module_names


def why_not(name: str) -> str:
    top = name.partition(".")[0]
    if top in _FOR_CALLING_OUT:
        return f"importing {name} is not allowed; {TO_CALL_OUT}"
    if top in BUNDLED or not may_be_absent(name):
        reason = _INSTEAD.get(top, f"it is not among the approved modules, and {_NO_OUTSIDE}")
        return f"importing {name} is not allowed; {reason}"
    if stand_in_module(top):
        return f"importing {name} is not allowed; {_ONLY_STAND_INS.format(top)}"
    return f"importing {name} is not allowed; list its package in `requirements` and run `spanscore install`"


def why_no_nltk_data(name: str) -> str:
    return f"nltk data is missing; add {name} to `nltk_data` and run `spanscore install`"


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
