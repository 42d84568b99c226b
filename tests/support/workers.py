"""Looks at the sandbox's calls, outcomes and processes."""

from contextlib import suppress

import psutil


def calls(*outputs):
    return [{"output": output} for output in outputs]


def verdicts(evaluated):
    """Each call's score, or the type of its error."""
    return [result.error.type if result.error else result.score for (result,) in evaluated.outcomes]


def templates(but=(), of=None):
    found = []
    for child in psutil.Process(of).children():
        with suppress(psutil.Error):
            if child not in but and "spanscore_sandbox.template" in " ".join(child.cmdline()):
                found.append(child)
    return found


def workers(but=(), of=None):
    """`but` holds the templates to leave out."""
    return [worker for template in templates(but, of) for worker in template.children()]
