"""What the commands assume. The command line imports it at start-up, so it imports nothing slow."""

from pathlib import Path

DEFAULT_CONFIG = Path("spanscore.yaml")
DEFAULT_MAX_CALLS = 100
CONNECTION_SECTIONS = frozenset({"kafka", "sinks", "server", "page", "providers"})
"""They may name secrets that this machine lacks, so a command reads only those that it needs."""
