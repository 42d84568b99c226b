"""The instrumentation conventions. A span may follow several: the first to hold a thing is believed."""

from collections.abc import Iterable

from spanscore.spans.conventions.convention import Reader
from spanscore.spans.conventions.genai import GENAI
from spanscore.spans.conventions.genai_events import GENAI_EVENTS
from spanscore.spans.conventions.langfuse import LANGFUSE
from spanscore.spans.conventions.mlflow import MLFLOW
from spanscore.spans.conventions.openinference import OPENINFERENCE
from spanscore.spans.conventions.openllmetry import OPENLLMETRY
from spanscore.spans.conventions.vercel import VERCEL
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

CONVENTIONS = (OPENINFERENCE, GENAI, VERCEL, LANGFUSE, MLFLOW, OPENLLMETRY, GENAI_EVENTS)


def first_found(span: SpanView, readers: Iterable[Reader[Value] | None]) -> Value:
    for read in readers:
        if read is not None and (found := read(span)) is not None:
            return found
    return None
