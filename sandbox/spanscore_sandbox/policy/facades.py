"""Views of approved libraries that hide the modules which those import for themselves."""

import os
import re
import sys
from collections.abc import Collection
from functools import lru_cache
from types import ModuleType
from typing import Any, NoReturn

from spanscore_sandbox.policy import approved
from spanscore_sandbox.policy.guards import OPERATOR_MEMBERS
from spanscore_sandbox.refusals import refuse

_LONGEST_CACHED = 200
_KEYWORD = re.compile(r"(?:\\b)?((?:[\w ,:'/@-]|\\[ .$#&()?+*-])+)(?:\\b)?", re.ASCII)

# On short texts, the look-up in `re`'s own cache costs more than the search.
_compiled = lru_cache(maxsize=512)(re.compile)
_escaped = lru_cache(maxsize=2048)(re.escape)


@lru_cache(maxsize=512)
def _searcher(pattern: Any, flags: int) -> tuple[re.Pattern[Any], str | None]:
    """The compiled pattern and, if it is just a keyword that ignores case, that keyword in lower case."""
    keyword = _KEYWORD.fullmatch(pattern) if type(pattern) is str and flags == re.IGNORECASE else None
    return re.compile(pattern, flags), keyword and keyword[1].replace("\\", "").lower()


def search(pattern: Any, string: Any, flags: int = 0) -> Any:
    compiled, keyword = _searcher(pattern, flags)
    # To ignore case, `re` tries every position, which is five times slower. Beyond ASCII the rules differ.
    if keyword and type(string) is str and string.isascii() and keyword not in string.lower():
        return None
    return compiled.search(string)


def match(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).match(string)


def fullmatch(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).fullmatch(string)


def findall(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).findall(string)


def finditer(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).finditer(string)


def escape(pattern: Any) -> Any:
    return (
        _escaped(pattern) if type(pattern) is str and len(pattern) <= _LONGEST_CACHED else re.escape(pattern)
    )


_QUICK_RE = {
    function.__name__: function for function in (search, match, fullmatch, findall, finditer, escape)
}


def _nltk_download(info_or_id: str | Collection[str] = "all", *_: object, **__: object) -> bool:
    """Most files that use nltk begin with this call. What the config declares is here already."""
    installed = {os.path.basename(folder) for folder in sys.modules["nltk"].data.path}
    for name in [info_or_id] if isinstance(info_or_id, str) else info_or_id:
        if name not in installed:
            refuse(approved.why_no_nltk_data(name))
    return True


_REPLACED: dict[str, dict[str, Any]] = {
    "nltk": {"download": _nltk_download},
    "operator": OPERATOR_MEMBERS,
    "re": _QUICK_RE,
}


class _Facade(ModuleType):
    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        refuse(f"changing {self.__name__}.{name} is not allowed; libraries are read-only")

    __delattr__ = __setattr__


class Facades:
    def __init__(self, extra_modules: Collection[str]) -> None:
        self._extra_modules = extra_modules
        self._made: dict[ModuleType, ModuleType] = {}

    def of(self, module: ModuleType) -> ModuleType:
        if module not in self._made:
            facade = self._made[module] = _Facade(module.__name__, module.__doc__)
            members = vars(facade)
            members["__getattr__"] = lambda name: members.setdefault(name, self._member(module, name))
            members["__dir__"] = lambda: dir(module)
            members.update(_REPLACED.get(module.__name__, {}))
        return self._made[module]

    def _member(self, module: ModuleType, name: str) -> Any:
        if name == "__all__":
            public = getattr(module, "__all__", None) or vars(module)
            shown = (name for name in public if self._is_visible(name, vars(module).get(name)))
            return [name for name in shown if f"{module.__name__}.{name}" not in approved.HIDDEN]
        value = getattr(module, name)
        if not self._is_visible(name, value):
            refuse(f"{module.__name__}.{name} is not allowed; it is not part of that library's approved API")
        # By type, since isinstance would wake nltk's lazy corpora.
        return self.of(value) if issubclass(type(value), ModuleType) else value

    def _is_visible(self, name: str, value: object) -> bool:
        if issubclass(type(value), ModuleType):
            return approved.is_approved(getattr(value, "__name__", ""), self._extra_modules)
        return not name.startswith("_") or name == "__version__"
