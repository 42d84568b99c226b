"""A stand-in for the daemon, in a process of its own: runs an evaluator once and prints the outcomes.

Reads a JSON object with `path` and `calls`, and optionally `settings`, `language_policy` and `without`.
"""

import errno
import json
import sys
from pathlib import Path

import msgspec
import uvloop

from spanscore.config.sandbox import SandboxSettings
from spanscore.evaluators.sandbox import Sandbox, kernel_jail_available
from spanscore.evaluators.source import PythonSource
from spanscore.tasks.evaluator import CannotLoad


def remove_system_call(name):
    """As on a kernel that lacks it."""
    import pyseccomp

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), name)
    rules.load()


async def main(path, calls, settings=None, language_policy=True, without=None):
    if without:
        remove_system_call(without)
    async with Sandbox(SandboxSettings(**settings or {}), language_policy=language_policy) as sandbox:
        try:
            evaluator = await sandbox.load(PythonSource("hosted", Path(path)))
        except CannotLoad as error:
            return {"refused": str(error), "available": kernel_jail_available()}
        outcomes = (await evaluator.evaluate(calls)).outcomes
        return {"results": [msgspec.structs.asdict(result) for (result,) in outcomes]}


if __name__ == "__main__":
    print(msgspec.json.encode(uvloop.run(main(**json.loads(sys.argv[1])))).decode())
