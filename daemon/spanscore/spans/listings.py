"""Reads the tools offered to a model, and the documents that a search found, in any library's shape."""

from spanscore.spans.messages import is_redacted, listed, pick
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_if_json


def tools_in(request: Value) -> Value:
    return pick(request, "tools", "functions") or pick(pick(request, "toolConfig", "config"), "tools")


def read_tools(definitions: Value) -> list[dict[str, Value]] | None:
    if type(definitions) is not list:
        return None
    tools = []
    for definition in map(parse_if_json, definitions):
        if is_redacted(definition):
            return None
        functions = pick(definition, "function", "toolSpec", "function_declarations", "functionDeclarations")
        tools += [_tool(function) for function in listed(functions or definition)]
    return [tool for tool in tools if type(tool["name"]) is str]


def _tool(function: Value) -> dict[str, Value]:
    schema = parse_if_json(
        pick(function, "parameters", "input_schema", "inputSchema", "parameters_json_schema")
    )
    return {
        "name": pick(function, "name", "type"),  # A provider's built-in tools have only a type.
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
    fields = pick(item, "document", "node", "kwargs")
    fields = fields if type(fields) is dict else item
    content = item if type(item) is str else pick(fields, "content", "page_content", "pageContent", "text")
    metadata = parse_if_json(pick(fields, "metadata"))
    scores = (pick(holder, "score", "relevance_score") for holder in (fields, item, metadata))
    return {
        "id": pick(fields, "id", "id_"),
        "content": content if type(content) is str and not is_redacted(content) else None,
        "score": next((score for score in scores if score is not None), None),
    }
