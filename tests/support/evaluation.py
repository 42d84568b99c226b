"""Runs the real command line on a config made from a dict."""

import json
import os
import subprocess
import sys


def command(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-c", "from spanscore.cli import main; main()", *map(str, arguments)],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        check=False,
    )


def write_config(folder, evaluators, used=None):
    """One task, which uses every evaluator unless told which."""
    task = {"sample": "100%", "evaluators": [{"use": name} for name in used or evaluators]}
    (folder / "spanscore.yaml").write_text(
        json.dumps({"evaluators": evaluators, "tasks": {"all": task}}, indent=1)
    )
