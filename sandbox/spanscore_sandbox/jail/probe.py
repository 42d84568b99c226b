"""Run in a process of its own: exits with 0 if this system can jail a worker."""

from spanscore_sandbox.jail import Jail


def main() -> None:
    Jail(readable=()).confine_worker()
