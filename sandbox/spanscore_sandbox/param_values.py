"""Params as an evaluator gets them: real lists and dicts that no call can change, and folders' paths."""

from pathlib import Path
from typing import Any, NoReturn


def _refuse_change(*_: object, **__: object) -> NoReturn:
    raise TypeError("params are read-only; change a copy, such as list(...), dict(...) or sorted(...)")


class ReadOnlyList(list[Any]):
    __slots__ = ()
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[Any, Any]):
    __slots__ = ()
    pop = popitem = clear = update = setdefault = _refuse_change
    __setitem__ = __delitem__ = __ior__ = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FolderPath(str):
    """Text, which is what most libraries take, though `folder / "name"` works too."""

    __slots__ = ()

    def __truediv__(self, name: str) -> Path:
        return Path(str(self), name)


def read_only(value: Any) -> Any:
    if isinstance(value, list):
        return ReadOnlyList(map(read_only, value))
    if isinstance(value, dict):
        return ReadOnlyDict((key, read_only(item)) for key, item in value.items())
    return value
