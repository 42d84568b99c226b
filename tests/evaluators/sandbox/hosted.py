"""A stand-in for the daemon, in a process of its own: runs an evaluator once and prints the outcomes.

Reads a JSON object with `path` and `calls`, and optionally other arguments of `main`.
"""

import errno
import json
import sys
from pathlib import Path

import msgspec
import uvloop

from spanscore.config.sandbox import SandboxSettings
from spanscore.evaluators.sandbox import Sandbox
from spanscore.evaluators.source import PythonSource
from spanscore.tasks.evaluator import CannotLoad

PR_SET_SECCOMP = 22


def remove_system_calls(names):
    """As on a kernel that lacks them. Of `prctl`, only its way to load a seccomp filter goes."""
    import pyseccomp

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name in names.split():
        only = [pyseccomp.Arg(0, pyseccomp.EQ, PR_SET_SECCOMP)] if name == "prctl" else []
        rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), name, *only)
    rules.load()


async def main(path, calls, settings=None, language_policy=True, without=None, source=()):
    if without:
        remove_system_calls(without)
    async with Sandbox(SandboxSettings(**settings or {}), language_policy=language_policy) as sandbox:
        try:
            evaluator = await sandbox.load(PythonSource("hosted", Path(path), **dict(source)))
        except CannotLoad as error:
            return {"refused": str(error)}
        outcomes = (await evaluator.evaluate(calls)).outcomes
        return {"results": [msgspec.structs.asdict(result) for (result,) in outcomes]}


if __name__ == "__main__":
    print(msgspec.json.encode(uvloop.run(main(**json.loads(sys.argv[1])))).decode())
