"""`spanscore init`"""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from spanscore.cli.common import give_up

_STARTER = Path(__file__).parent / "starter"
_FILES = ("spanscore.yaml", "evaluators/policy.py")


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write a starter config and evaluator. Nothing is overwritten."""
    for name in _FILES:
        path = folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() or path.is_symlink():
                typer.echo(f"kept   {path}, which already exists")
                continue
            text = (_STARTER / name).read_text()
            path.write_text(text.replace("group: spanscore", f"group: {_group_for(folder)}"))
        except OSError as error:
            give_up(f"{path} cannot be written: {error.filename}: {error.strerror}")
        typer.echo(f"wrote  {path}")
    typer.echo(f"\nNext: spanscore check -c {shlex.quote(str(folder / _FILES[0]))}")


def _group_for(folder: Path) -> str:
    """Two projects' folders may well have the same name."""
    words = re.findall("[a-z0-9]+", folder.resolve().name.lower()[:40])
    return "-".join(["spanscore", *words, os.urandom(2).hex()])
