"""The description of an instrumentation convention."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from spanscore.spans.envelopes import Prompt, Reply
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

_Found = TypeVar("_Found")
SpanReader: TypeAlias = Callable[[SpanView], _Found | None]
"""Gives None for a span that does not hold it in this convention's way."""

Keys: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Convention:
    """Where a convention keeps each thing: under one of some keys, or wherever a reader finds it."""

    capture_advice: Mapping[str, str] = field(default_factory=dict)
    """How to turn on the capture of content, by some text that only that library's spans hold."""
    input_keys: Keys = ()
    output_keys: Keys = ()
    """Prefixes of the attributes that hold content. They tell unreadable content from absent content."""

    kinds: Mapping[str, Mapping[str, str] | None] = field(default_factory=dict)
    """For each attribute that gives the kind, OpenInference's name for each value. None: the same."""
    doubted_kinds: Mapping[str, SpanReader[str]] = field(default_factory=dict)
    """For kinds that the library also puts on other spans, a reader of the span's true kind."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The kinds of spans that no attribute marks, by a pattern for their names."""
    llm_keys: Keys = ()
    """A span that has one of these, and no kind, is a model call."""

    session_id: Keys = ()
    response_model: Keys = ()
    request_model: Keys = ()
    input_tokens: Keys = ()
    output_tokens: Keys = ()
    finish_reason: Keys = ()
    tool_name: Keys = ()

    prompt: SpanReader[Prompt] | None = None
    reply: SpanReader[Reply] | None = None
    request: SpanReader[Value] | None = None
    """The call's parameters, for the model and the tools where no attribute of their own has them."""
    usage: SpanReader[Value] | None = None
    tools: SpanReader[Value] | None = None
    documents: SpanReader[Value] | None = None
    own_input: SpanReader[Value] | None = None
    own_output: SpanReader[Value] | None = None
    """The input and the output of a span that is not a model call."""

    call_keys: Keys = ()
    """Without one of these, a reply that `quick_output` reads has no tool calls."""
    quick_input: SpanReader[str] | None = None
    quick_output: SpanReader[str] | None = None
    """Short cuts for plain chats, which must agree with `prompt` and `reply`."""
