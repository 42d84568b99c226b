"""`spanscore install`"""

import os

import typer

from spanscore.cli.common import ConfigOption, reporting_errors
from spanscore.commands.defaults import CONNECTION_SECTIONS, DEFAULT_CONFIG
from spanscore.util.errors import Failed
from spanscore.util.wording import printable


def install(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Install the packages, nltk data and models that evaluators declare."""
    from spanscore.config.load import load_config
    from spanscore.evaluators.installing import CannotInstall, installs_for

    with reporting_errors():
        installs = installs_for(load_config(config, unused=CONNECTION_SECTIONS))
        if not installs:
            typer.echo("Nothing to install: no evaluator needs a package, nltk data or a model.")
        failures = []
        for folder, (what, put_in) in installs.items():
            try:
                if not (is_cached := os.path.isdir(folder)):
                    typer.echo(printable(f"Installing {what} ..."), err=True)
                    put_in(folder)
                typer.echo(printable(f"{'cached' if is_cached else 'installed'} {what} in {folder}"))
            except CannotInstall as error:  # One failure does not hold up the rest.
                failures.append(f"cannot install {what}: {error}")
        if failures:
            raise Failed("\n".join(failures))
