"""What the replicas run: quick and slow evaluators in every scope, judges, and hostile evaluators."""

import json

from tests.judges.teaching import student_file
from tests.support.daemon import merged
from tests.support.provider import judge
from tests.support.traces import IDS, TURNS

HEALTHY = (
    *("span", "trace", "session", "judged-span", "judged-trace"),
    *("logged", "slow", "slow-trace", "taught", "stalls"),
)
"""Their scores must be the same in every run. Only `stalls` has errors, for the inputs that hang it."""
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
    "slow": """
        import time
        def evaluate(input):
            time.sleep(0.05)
            return int(input[1:]) % 2
        """,
    "stalls": """
        import time
        def evaluate(input):
            time.sleep(60 * (int(input[1:]) % 500 == 0))
            return len(input)
        """,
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
        def evaluate(input):
            rubbish = [float("nan"), object(), {"score": "high"}, [[[]]], {"score": 10**400}]
            return rubbish[int(input[1:]) % len(rubbish)]
        """,
}
_ROOTS = "span_kind = 'AGENT'"
_SPANS_IN_A_TRACE = 6


def configure_tasks(project, spans, *, suits_release):
    """Judges and slow or hostile evaluators get a fixed number of calls in every `spans` spans."""

    def sample(calls):
        return f"{min(25, 100 * calls * _SPANS_IN_A_TRACE / spans):.4f}%"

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
        calls = 100 if name == "babbles" else 8
        tasks[name] = {"filter": _ROOTS, "sample": sample(calls), "seed": name, "evaluators": [name]}
    budget = {"calls_per_day": 10**6, "pace": False}
    evaluators = {name: {"python": f"{name}.py"} for name in _SOURCES} | {
        f"of_{scope}": judge(template=f"Is this {scope} good? {{output}}", budget=budget)
        for scope in ("span", "trace")
    }
    if not suits_release:
        (project.folder / "taught.student").write_bytes(student_file())
        evaluators["taught"] = judge(student="taught.student", audit="10%")
        follower = {"use": "checksum", "when": "slow.score = 1"}
        tasks |= {
            "logged": {"filter": "span_kind = 'LLM'", "sample": "5%", "evaluators": ["checksum"]},
            "slow": {"filter": _ROOTS, "sample": sample(1500), "evaluators": ["slow", follower]},
            "slow-trace": {"scope": "trace", "sample": sample(300), "evaluators": ["slow"]},
            "taught": {"filter": _ROOTS, "sample": sample(800), "evaluators": ["taught"]},
            "stalls": {"filter": _ROOTS, "sample": sample(3000), "evaluators": ["stalls"]},
        }
    project.configure(
        evaluators=evaluators,
        tasks=tasks,
        sandbox={"timeout": "2s", "memory": "128MB"},
        windows={
            "trace_quiet": "2s",
            # The release does not make a trace wait for its first model call.
            "trace_idle": "2s" if suits_release else "5s",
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
