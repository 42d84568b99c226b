"""The small scorer that both the daemon and the baseline run."""

import re

CODENAMES = ["PROJECT-ARGONAUT", "PROJECT-SILVERBACK"]
DISCLAIMER = "For official use only."


def evaluate(output):
    problems = []
    for name in CODENAMES:
        if re.search(re.escape(name), output, re.IGNORECASE):
            problems.append(f"mentions {name}")
    if DISCLAIMER not in output:
        problems.append("no disclaimer")
    return {
        "score": 0.0 if problems else 1.0,
        "label": "fail" if problems else "pass",
        "explanation": "; ".join(problems),
    }
