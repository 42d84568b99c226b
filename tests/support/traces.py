"""Builders for whole traces, and a project that scores them."""

import hashlib
import os

from spanscore.windows.trace import Trace
from tests.support.otlp import START_NS, make_span, make_view

IDS = """
def evaluate(spans):
    import hashlib
    ids = "".join(sorted(span["span_id"] for span in spans))
    return {"score": len(spans), "label": hashlib.md5(ids.encode()).hexdigest()}
"""
TURNS = """
def evaluate(conversation):
    return {"score": len(conversation), "explanation": " ".join(turn["input"] for turn in conversation)}
"""


def make_trace(
    question="q", answer="a", *, children=2, session=None, start_ns=START_NS, trace_id=None, **root
):
    """Children first and the root last, as an SDK sends them. Only the root names the session.

    The first child is the model call.
    """
    trace_id, root_id = trace_id or os.urandom(16), os.urandom(8)
    step = {"openinference.span.kind": "TOOL", "tool.name": "search", "input.value": "x"}
    steps = [
        make_span(
            step if n else {"openinference.span.kind": "LLM"},
            trace_id=trace_id,
            parent_id=root_id,
            start_ns=start_ns + 1 + n,
            end_ns=start_ns + 2 + n,
        )
        for n in range(children)
    ]
    said = {"openinference.span.kind": "AGENT", "input.value": question, "output.value": answer}
    said |= {"session.id": session} if session else {}
    root = {"end_ns": start_ns + 10**6} | root
    return [*steps, make_span(said, trace_id=trace_id, span_id=root_id, start_ns=start_ns, **root)]


def digest_of(trace):
    """The label that IDS gives a trace that has exactly these spans."""
    return hashlib.md5("".join(sorted(span.span_id.hex() for span in trace)).encode()).hexdigest()


def with_window_tasks(project, *scopes, **windows):
    """Replaces the project's span task with a task named after each scope."""
    project.evaluator("ids", IDS)
    project.evaluator("turns", TURNS)
    used = {"trace": "ids", "session": "turns"}
    project.configure(
        evaluators={"length": None} | {used[scope]: {"python": f"{used[scope]}.py"} for scope in scopes},
        tasks={"all": None} | {s: {"scope": s, "sample": "100%", "evaluators": [used[s]]} for s in scopes},
        windows=windows,
    )
    return project


def labels_by_trace(project):
    found = {}
    for score in project.scores():
        if score["scope"] == "trace":
            found.setdefault(score["trace_id"], set()).add(score["label"])
    return found


def expected_labels(traces):
    return {trace[0].trace_id.hex(): {digest_of(trace)} for trace in traces}


def conversations(project):
    return sorted(score["explanation"] for score in project.scores() if score["scope"] == "session")


def step(number, parent, kind=None, *, at=None, lasts=1, says=(None, None), attributes=None, **fields):
    """One span of a trace. Its times are in milliseconds, and `says` is its input and its output."""
    said = {"openinference.span.kind": kind, "input.value": says[0], "output.value": says[1]}
    start = START_NS + (number if at is None else at) * 10**6
    return make_view(
        {key: value for key, value in said.items() if value is not None} | (attributes or {}),
        trace_id=fields.pop("trace_id", b"t" * 16),
        span_id=number.to_bytes(8),
        parent_id=parent.to_bytes(8),
        name=fields.pop("name", str(number)),
        start_ns=start,
        end_ns=start + lasts * 10**6,
        **fields,
    )


def trace_of(*spans):
    return Trace(spans, "root", False)
