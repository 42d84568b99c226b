"""Which names and attributes an evaluator may use."""

import re

from RestrictedPython.transformer import INSPECT_ATTRIBUTES

REFUSED_BUILTINS = {
    "open": "evaluators have no files, so pass data in `params`",
    "input": "take the text as a parameter",
    "__import__": "use an import statement",
    "__builtins__": "name the built-in itself",
    **dict.fromkeys(("eval", "exec", "compile"), "parse text with json.loads or ast.literal_eval"),
    "globals": "remove it",
    "breakpoint": "remove it, or run `spanscore eval --debug`",
}

# Special attributes that lead to the interpreter's insides. The others, such as __len__, only do their job.
_LEADS_INSIDE = """
    __globals__ __builtins__ __code__ __closure__ __self__ __func__ __objclass__
    __base__ __bases__ __mro__ __subclasses__ __getattribute__ __get__ __reduce__ __reduce_ex__
    __loader__ __spec__ __import__
"""
_FORBIDDEN = INSPECT_ATTRIBUTES | frozenset(_LEADS_INSIDE.split())
_PUBLIC_DESPITE_UNDERSCORE = frozenset({"_asdict", "_field_defaults", "_fields", "_make", "_replace"})

_FIELD = re.compile(r"\{([^{}:!]*)")
_FIELD_ATTRIBUTE = re.compile(r"\.(\w+)")


def is_forbidden(attribute: str) -> bool:
    return attribute in _FORBIDDEN


def is_private(attribute: str) -> bool:
    """Whether it is open only on the evaluator's own objects."""
    if attribute.startswith("__") and attribute.endswith("__"):
        return attribute == "__dict__"
    return attribute.startswith("_") and attribute not in _PUBLIC_DESPITE_UNDERSCORE


def why_forbidden(attribute: str) -> str:
    return f"the attribute {attribute} is not allowed; it leads to the interpreter's insides"


def forbidden_field(template: str) -> str | None:
    """The first forbidden attribute that `str.format` would read."""
    if "._" not in template and "_frame" not in template:
        return None
    fields = _FIELD.findall(template.replace("{{", ""))
    return next(filter(is_forbidden, _FIELD_ATTRIBUTE.findall(" ".join(fields))), None)
