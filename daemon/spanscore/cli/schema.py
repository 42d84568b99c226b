"""`spanscore schema`"""

import json

import typer


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from spanscore.config.schema import editor_schema

    typer.echo(json.dumps(editor_schema(), indent=2))
