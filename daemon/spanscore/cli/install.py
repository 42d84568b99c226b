"""`spanscore install`"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import typer

from spanscore.cli.common import DEFAULT_CONFIG, ConfigOption, reporting_errors
from spanscore.util.errors import Failed
from spanscore.util.wording import printable

if TYPE_CHECKING:
    from spanscore.config.load import Config

_Step: TypeAlias = tuple[str, Callable[[Path], None]]
"""What to install, in words, and the function that puts it in a folder."""


def install(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Install the packages and nltk data that evaluators declare."""
    from spanscore.config.load import load_config

    with reporting_errors():
        steps = _steps(load_config(config, unused=["kafka", "sinks", "providers", "server", "page"]))
        if not steps:
            typer.echo("Nothing to install: no evaluator needs a package or nltk data.")
        if failures := [failure for folder, step in steps.items() if (failure := _run(folder, step))]:
            raise Failed("\n".join(failures))


def _steps(config: "Config") -> dict[Path, _Step]:
    from spanscore.config.problems import BadConfig
    from spanscore.evaluators.environments import nltk_folder, packages_folder
    from spanscore.evaluators.installing import install_nltk_data, install_packages
    from spanscore.evaluators.loading import source_of
    from spanscore.evaluators.requirements import declared_requirements
    from spanscore.tasks.evaluator import CannotLoad

    steps: dict[Path, _Step] = {}
    problems = []
    for name, settings in config.settings.evaluators.items():
        if settings.python is None:
            continue
        try:
            requirements = declared_requirements(source_of(config, name))
            if folder := packages_folder(requirements):
                steps[folder] = (", ".join(requirements), partial(install_packages, requirements))
            for data in settings.nltk_data:
                steps[nltk_folder(data)] = (f"nltk data {data}", partial(install_nltk_data, data))
        except CannotLoad as error:
            problems.append(config.document.problem(("evaluators", name), f"evaluators.{name}: {error}"))
    if problems:
        raise BadConfig(problems)
    return steps


def _run(folder: Path, step: _Step) -> str | None:
    """Returns why it failed, so that one failure does not hold up the rest."""
    from spanscore.evaluators.installing import CannotInstall

    what, put_in = step
    state = "cached"
    if not os.path.isdir(folder):
        typer.echo(printable(f"Installing {what} ..."), err=True)
        try:
            put_in(folder)
        except CannotInstall as error:
            return f"cannot install {what}: {error}"
        state = "installed"
    typer.echo(printable(f"{state} {what} in {folder}"))
    return None
