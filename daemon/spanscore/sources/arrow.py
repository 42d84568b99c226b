"""Reads Parquet, Arrow files and tables that have the Arrow PyCapsule interface."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from uuid import UUID

from arro3 import io
from arro3.core import Array, DataType, Field, RecordBatchReader

from spanscore.util.errors import BadInput

_ROWS_AT_ONCE = 256
_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_TIMESTAMP = re.compile(r"(.+)T([\d:]+)\.?(\d*)(.*)")


def read_arrow(source: Path | Any, name: str, form: str) -> Iterator[dict[str, Any]]:
    try:
        for batch in _open(source):
            for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                part = batch.slice(start, min(_ROWS_AT_ONCE, batch.num_rows - start))
                columns, names = map(_values, part.columns), part.column_names
                yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
    except BaseException as error:  # arro3 raises plain Exception, and a Rust panic is not even that.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise BadInput(f"{name}: not readable as {form}: {error}") from None


def _open(source: Path | Any) -> RecordBatchReader:
    if not isinstance(source, Path):
        return RecordBatchReader.from_arrow(source)
    if source.suffix.lower() == ".parquet":
        return io.read_parquet(source, batch_size=_ROWS_AT_ONCE)
    with source.open("rb") as file:
        return io.read_ipc(source) if file.read(6) == b"ARROW1" else io.read_ipc_stream(source)


def _values(column: Array) -> list[Any]:
    if (kind := _plain_type(column.type)) != column.type:
        column = column.cast(kind)
    if DataType.is_timestamp(kind):  # Python's own times cannot hold nanoseconds.
        digits = _FRACTION_DIGITS[str(kind.time_unit)]
        return [text and _timestamp(text, digits) for text in column.cast(DataType.string()).to_pylist()]
    values = column.to_pylist()
    return list(map(convert, values)) if (convert := _converter(kind)) else values


def _timestamp(text: str, digits: int) -> str:
    """In the form that Arrow's C++ library prints, since a row's score id depends on it."""
    found = _TIMESTAMP.fullmatch(text)
    assert found
    day, clock, fraction, zone = found.groups()
    return f"{day} {clock}{'.' + fraction.ljust(digits, '0') if digits else ''}{zone.replace(':', '')}"


def _plain_type(kind: DataType) -> DataType:
    """arro3 can cast every layout, but cannot turn every one into Python values."""
    if DataType.is_struct(kind):
        return DataType.struct([each.with_type(_plain_type(each.type)) for each in kind.fields])
    if (inner := kind.value_type) is None:
        return kind
    if kind.value_field is None:  # A dictionary, or runs.
        return _plain_type(inner)
    return DataType.large_list(Field("item", _plain_type(inner)))


def _converter(kind: DataType) -> Callable[[Any], Any] | None:
    """Makes a dict of each map and text of each UUID, at any depth. None where there is neither."""
    if kind == DataType.binary(16):
        return lambda value: value and str(UUID(bytes=value))
    if DataType.is_map(kind):
        return _maps_as_dicts
    if DataType.is_struct(kind):
        inner = {each.name: convert for each in kind.fields if (convert := _converter(each.type))}
        return (lambda value: value and value | {k: f(value[k]) for k, f in inner.items()}) if inner else None
    if kind.value_type is not None and (of_item := _converter(kind.value_type)):
        return lambda value: value and list(map(of_item, value))
    return None


def _maps_as_dicts(pairs: list[tuple[Any, Any]] | None) -> dict[Any, Any] | None:
    return None if pairs is None else {key: _inner_maps(value) for key, value in pairs}


def _inner_maps(value: Any) -> Any:
    """arro3 does not give the type of a map's values, but only a map is a list of tuples."""
    if isinstance(value, list):
        return _maps_as_dicts(value) if value and type(value[0]) is tuple else list(map(_inner_maps, value))
    return {key: _inner_maps(each) for key, each in value.items()} if isinstance(value, dict) else value
