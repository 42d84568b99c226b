"""Reads the tools offered to a model, and the documents that a search found, in any library's shape."""

import re

from spanscore.spans.dumps import read_dump
from spanscore.spans.messages import listed, pick, read_message
from spanscore.spans.placeholders import is_masked
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_if_json

_TOOL_NAME = re.compile(r"[\w.-]+")


def tools_in(request: Value) -> Value:
    return pick(request, "tools", "functions") or pick(pick(request, "toolConfig", "config"), "tools")


def read_tools(definitions: Value) -> list[dict[str, Value]] | None:
    """All of them or None, since a call to one that was left out would seem not to have been offered."""
    tools = []
    for definition in map(_parsed, definitions if type(definitions) is list else ()):
        functions = pick(definition, "function", "toolSpec", "function_declarations", "functionDeclarations")
        tools += [_tool(function) for function in listed(functions or definition)]
    is_whole = all(type(tool["name"]) is str and type(tool["parameters"]) is not str for tool in tools)
    return tools if tools and is_whole else None


def _parsed(item: Value) -> Value:
    dump = read_dump(item) if type(item) is str else None
    return dump.value if dump and dump.value and not dump.is_cut else item


def _tool(function: Value) -> dict[str, Value]:
    schema = parse_if_json(
        pick(function, "parameters", "input_schema", "inputSchema", "parameters_json_schema")
    )
    name = pick(function, "name", "type")  # A provider's own tools have only a type, or only a key.
    if name is None and type(function) is dict and len(function) == 1:
        name = next(iter(function))
    elif type(function) is str and _TOOL_NAME.fullmatch(function) and not is_masked(function):
        name = function
    return {
        "name": None if name == "function" else name,
        "description": pick(function, "description"),
        "parameters": pick(schema, "json") or schema,
    }


def read_documents(found: Value) -> list[dict[str, Value]] | None:
    """None if there are documents but none has content. An empty list is a search that found nothing."""
    items = found if type(found) is list else pick(found, "documents", "results", "nodes")
    if type(items) is not list:
        return None
    documents = list(map(_document, items))
    return documents if not documents or any(item["content"] is not None for item in documents) else None


def _document(item: Value) -> dict[str, Value]:
    if type(item) is str and (dump := read_dump(item)) and dump.form == "object":
        item = dump.value
    fields = pick(item, "document", "node", "kwargs")
    fields = fields if type(fields) is dict else item
    content = item if type(item) is str else pick(fields, "content", "page_content", "pageContent", "text")
    if type(content) is list:
        content = read_message({"content": content}).text
    metadata = parse_if_json(pick(fields, "metadata"))
    scores = (pick(holder, "score", "relevance_score") for holder in (fields, item, metadata))
    return {
        "id": pick(fields, "id", "id_"),
        "content": content if type(content) is str and not is_masked(content) else None,
        "score": next((score for score in scores if score is not None), None),
    }
