"""The types of settings' values. A ValueError's text is the fix, shown as "KEY is VALUE; FIX"."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from stat import S_ISREG
from typing import Annotated, Any, TypeVar
from unicodedata import normalize

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, WithJsonSchema

from spanscore.util.wording import choose_from

_T = TypeVar("_T")

_NUMBER = r"(\d{1,12}(?:\.\d*)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30}


class Section(BaseModel):
    """A part of the config. A field's docstring is its description in the JSON Schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)


class NoSuchFile(ValueError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"there is no file {path}")
        self.path = path


def parse_duration(written: object) -> float:
    step = rf"{_NUMBER}\s*(ms|s|m|h|d)\s*"
    text = str(written).strip().lower()
    if not re.fullmatch(f"(?:{step})+", text):
        raise ValueError("write a duration with its unit, such as 500ms, 5s, 10m, 2h or 1d")
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(step, text))
    if not seconds:
        raise ValueError("write a duration above zero")
    return seconds


def parse_size(written: object) -> int:
    found = re.fullmatch(rf"{_NUMBER}\s*(b|[kmg](?:i|b|ib))", str(written).strip().lower())
    if not found or (size := int(float(found[1]) * _BYTES[found[2][0]])) == 0:
        raise ValueError("write a size above zero with its unit, such as 512KB, 256MB or 1GB")
    return size


def parse_percent(written: object) -> float:
    text = str(written).strip()
    if found := re.fullmatch(rf"{_NUMBER}\s*%", text):
        if float(found[1]) > 100:
            raise ValueError("write at most 100%")
        return float(f"{found[1]}e-2")  # Dividing would turn 0.7% into 0.006999999999999999.
    if re.fullmatch(_NUMBER, text) and (number := float(text)) <= 100:
        readings = f"{number * 100:g}% or {number:g}%" if 0 < number <= 1 else f"{number:g}%"
        raise ValueError(f"write {readings}")
    raise ValueError("write a percentage from 0% to 100%, such as 10% or 0.5%")


def beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if "\0" in str(path):
        raise ValueError("write a file's path")
    return folder / os.path.expanduser(path)  # Path's own method raises for an unknown user.


def existing_file(path: Path) -> Path:
    try:
        if S_ISREG(path.stat().st_mode):  # Since Python 3.14, is_file() hides why it failed.
            return path
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from None
    raise NoSuchFile(path)


def defined_in(section: str, fixes: Mapping[str, str] | None = None) -> AfterValidator:
    """Checks that a name is a key of `section` as written, so it works even if that section is invalid."""

    def check(name: str, info: ValidationInfo) -> str:
        defined = (info.context or {}).get(section, [name])
        if name in defined:
            return name
        for key in defined:
            if normalize("NFC", key) == normalize("NFC", name):  # An accent has two encodings.
                return str(key)
        fix = (fixes or {}).get(name) or choose_from(name, defined)
        raise ValueError(f"no {section.removesuffix('s')} has that name; {fix}")

    return AfterValidator(check)


def _listed(written: Any) -> Any:
    return [written] if isinstance(written, str) else written


def _as_text(written: Any) -> Any:
    if isinstance(written, bool):
        return str(written).lower()
    return str(written) if isinstance(written, int | float) else written


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w .:/-]{0,99}", text):
        raise ValueError("a name has up to 100 letters, digits, spaces and any of _ - . : /")
    return text


def _text_like(example: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "examples": [example]})


Duration = Annotated[float, BeforeValidator(parse_duration), _text_like("5s")]
"""Seconds."""
Size = Annotated[int, BeforeValidator(parse_size), _text_like("256MB")]
"""Bytes."""
Percent = Annotated[float, BeforeValidator(parse_percent), _text_like("10%")]
"""A share from 0 to 1."""
Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
"""Text that YAML may have read as a number or a bool."""
Name = Annotated[str, AfterValidator(_name)]
LocalPath = Annotated[Path, AfterValidator(beside_config)]
"""Relative to the config file's folder."""
ExistingFile = Annotated[LocalPath, AfterValidator(existing_file)]
OneOrMore = Annotated[
    tuple[_T, ...],
    BeforeValidator(_listed, json_schema_input_type=str | list[str]),
]
