"""What the replicas run: healthy evaluators in every scope, judges, and hostile evaluators beside them."""

import json

from tests.support.daemon import merged
from tests.support.provider import judge
from tests.support.traces import IDS, TURNS

HEALTHY = ("span", "trace", "session", "judged-span", "judged-trace")
HOSTILE = {
    "hangs": "timeout",
    "eats": "memory",
    "crashes": "crash",
    "babbles": "bad_result",
}
"""Each with the error that shows it did its worst."""

_SOURCES = {
    "checksum": """
        import zlib
        def evaluate(output, span_id):
            return zlib.crc32((span_id + output).encode())
        """,
    "ids": IDS,
    "turns": TURNS,
    "hangs": """
        import time
        def evaluate(output):
            while True:
                time.sleep(60 * (output[-1] > "2"))
        """,
    "eats": """
        def evaluate(output):
            hoard = []
            while True:
                hoard.append(bytes(2**24))
        """,
    "crashes": """
        def evaluate(output):
            nested = iter([1])
            for _ in range(300_000):
                nested = map(abs, nested)
            return next(nested)  # Overflows the C stack.
        """,
    "babbles": """
        def evaluate(output):
            rubbish = [float("nan"), object(), {"score": "high"}, [[[]]], {"score": 10**400}]
            return rubbish[int(output[1:]) % len(rubbish)]
        """,
}
_ROOTS = "span_kind = 'AGENT'"
_SPANS_IN_A_TRACE = 6


def configure_tasks(project, spans):
    """Judges and hostile evaluators get a fixed number of calls in every `spans` spans."""

    def sample(calls, per_trace=1):
        return f"{min(100, 100 * calls / per_trace * _SPANS_IN_A_TRACE / spans):.4f}%"

    for name, source in _SOURCES.items():
        project.evaluator(name, source)
    tasks = {
        "all": None,
        "span": {"sample": "10%", "evaluators": ["checksum"]},
        "trace": {"scope": "trace", "sample": "10%", "incomplete": "score", "evaluators": ["ids"]},
        "session": {"scope": "session", "sample": "25%", "incomplete": "score", "evaluators": ["turns"]},
        "judged-span": {"filter": _ROOTS, "sample": sample(500), "evaluators": ["of_span"]},
        "judged-trace": {"scope": "trace", "sample": sample(200), "evaluators": ["of_trace"]},
    }
    for name in HOSTILE:
        calls = 100 if name == "babbles" else 12
        tasks[name] = {"filter": _ROOTS, "sample": sample(calls), "seed": name, "evaluators": [name]}
    judges = {
        f"of_{scope}": judge(template=f"Is this {scope} good? {{output}}") for scope in ("span", "trace")
    }
    project.configure(
        evaluators={name: {"python": f"{name}.py"} for name in _SOURCES} | judges,
        tasks=tasks,
        sandbox={"timeout": "500ms", "memory": "128MB"},
        windows={
            "trace_quiet": "2s",
            "trace_idle": "5s",
            "trace_max_age": "10s",
            "session_idle": "4s",
            "session_max_age": "20s",
        },
    )


def toggle_spare_task(project):
    """A change of plan that leaves every other binding's version as it is."""
    spare = None if "spare" in project.config["tasks"] else {"sample": "0.1%", "evaluators": ["length"]}
    project.config = merged(project.config, {"tasks": {"spare": spare}})
    draft = project.path.with_suffix(".draft")  # A replica that started on half a file would rightly exit.
    draft.write_text(json.dumps(project.config, indent=1))
    draft.replace(project.path)
