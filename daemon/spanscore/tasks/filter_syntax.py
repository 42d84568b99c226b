"""The filter language's grammar, and errors that say how to mend a filter."""

from functools import cache

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from spanscore.tasks.paths import PATTERN

_MAX_DEPTH = 100

_GRAMMAR = r"""
?either: both (_OR both)*
?both: negation (_AND negation)*
?negation: _NOT negation -> negate
         | "(" either ")"
         | QUANTIFIER either ")" -> quantify
         | operand -> is_true
         | operand OPERATOR operand -> compare
         | operand [negated] _CONTAINS operand -> contain
         | operand [negated] _IN "(" literal ("," literal)* ")" -> among
         | operand [negated] _LIKE TEXT -> like
         | operand _IS [negated] _NULL -> is_null
         | operand _IS [negated] _EMPTY -> is_empty
negated: _NOT
?operand: literal | PATH -> path
?literal: TEXT -> text | NUMBER -> number | BOOLEAN -> boolean

QUANTIFIER.2: /(any|all)\s*\(/i
BOOLEAN.2: /(true|false)(?![\w.\[-])/i
OPERATOR: /<=|>=|<>|!=|==|[=<>]/
TEXT: /'(?:[^']|'')*'/
NUMBER: /-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?(?!\w)/i
%ignore /\s+/
"""
_KEYWORDS = ("OR", "AND", "NOT", "CONTAINS", "IN", "LIKE", "IS", "NULL", "EMPTY")

_FIXES = {
    "&": "write AND",
    "|": "write OR",
    "!": "write NOT or !=",
    "[": "a list is written in parentheses, as in IN ('a', 'b')",
    "'": "the quote is never closed",
    '"': "text goes in 'single quotes', and odd keys in double ones",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "write straight 'single quotes'"),
}


def parse_tree(text: str) -> Tree[Token]:
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise ValueError(_explain(error, text)) from None
    level = [tree]
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    if level:
        raise ValueError(f"a filter nests at most {_MAX_DEPTH} deep")
    return tree


@cache
def _parser() -> Lark:
    keywords = "".join(rf"_{word}.2: /{word}(?![\w.\[-])/i" + "\n" for word in _KEYWORDS)
    path = "PATH: /" + PATTERN.replace("/", r"\/") + "/\n"
    return Lark(_GRAMMAR + keywords + path, parser="lalr", start="either")


def _explain(error: UnexpectedInput, text: str) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return (
            "it ends too early; write a whole condition such as span_kind = 'LLM', and close each parenthesis"
        )
    rest = text[error.pos_in_stream :]
    word = rest.split()[0]
    if word.upper() == "NULL":
        return "write IS NULL or IS NOT NULL"
    if word[0].isdigit():
        return f"{word} is not a number; write no unit, and put text in 'single quotes'"
    fix = _FIXES.get(word[0], "conditions look like span_kind = 'LLM' AND latency_ms > 500")
    return f"{word} at character {len(text) - len(rest) + 1} is unexpected; {fix}"
