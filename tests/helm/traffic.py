"""A config, and traffic for it, that gives every panel and every metric some data.

A feature that adds either adds its task to SETTINGS and its spans to `spans`.
"""

import time

from tests.support.daemon import answer
from tests.support.provider import judge

EVALUATORS = {
    "mood": """
        def evaluate(output):
            score = {"glad": 1.0, "sad": -0.5}[output]
            return {"score": score, "label": "good" if score > 0 else "bad"}
    """,
}
SETTINGS = {
    "evaluators": {
        "mood": {"python": "mood.py"},
        "judged": judge(budget={"calls_per_day": 2, "pace": False}, price={"input": 1, "output": 1}),
        "taught": judge(budget={"calls_per_day": 100_000}, student="taught.student", audit="100%"),
    },
    "tasks": {
        "moods": {"sample": "100%", "group_by": "attributes.release", "evaluators": ["mood"]},
        "judged": {"sample": "100%", "evaluators": ["judged"]},
        "taught": {"sample": "100%", "filter": "output = 'sure gladly here'", "evaluators": ["taught"]},
        "whole": {"scope": "trace", "sample": "100%", "evaluators": ["length"]},
    },
}


def spans():
    """One round. The task `moods` has a mean of 1 for the old release, and of -0.5 for the new."""
    replies = [("glad", "old")] * 3 + [("sad", "new"), ("makes it raise", "new"), (None, "new")]
    replies += [("sure gladly here", "new")]
    start = time.time_ns() - 2 * 10**9
    return [answer(text, {"release": release}, start_ns=start) for text, release in replies]
