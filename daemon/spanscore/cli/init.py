"""`spanscore init`"""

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
            path.write_bytes((_STARTER / name).read_bytes())
        except OSError as error:
            give_up(f"{path} cannot be written: {error.filename}: {error.strerror}")
        typer.echo(f"wrote  {path}")
    typer.echo(f"\nNext: spanscore check -c {shlex.quote(str(folder / _FILES[0]))}")
