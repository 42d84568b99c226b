"""The instrumentation conventions. A span may follow several: the first that has a value gives it."""

from collections.abc import Iterable

from spanscore.spans.conventions.claude_code import CLAUDE_CODE
from spanscore.spans.conventions.convention import SpanReader
from spanscore.spans.conventions.genai import GENAI
from spanscore.spans.conventions.genai_events import GENAI_EVENTS
from spanscore.spans.conventions.genkit import GENKIT
from spanscore.spans.conventions.google_adk import GOOGLE_ADK
from spanscore.spans.conventions.java import JAVA
from spanscore.spans.conventions.langfuse import LANGFUSE
from spanscore.spans.conventions.langsmith import LANGSMITH
from spanscore.spans.conventions.logfire import LOGFIRE
from spanscore.spans.conventions.mastra import MASTRA
from spanscore.spans.conventions.mlflow import MLFLOW
from spanscore.spans.conventions.openinference import OPENINFERENCE
from spanscore.spans.conventions.openllmetry import OPENLLMETRY
from spanscore.spans.conventions.vercel import VERCEL
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

CONVENTIONS = (
    *(OPENINFERENCE, LANGSMITH, GENAI, VERCEL, LANGFUSE, MLFLOW, OPENLLMETRY),
    *(GOOGLE_ADK, GENKIT, CLAUDE_CODE, JAVA, GENAI_EVENTS, LOGFIRE, MASTRA),
)


def first_found(span: SpanView, readers: Iterable[SpanReader[Value]]) -> Value:
    for read in readers:
        if (found := read(span)) is not None:
            return found
    return None
