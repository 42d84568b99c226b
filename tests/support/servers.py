"""What it takes to run a server in a process of its own."""

import random
import socket
import subprocess
from contextlib import suppress


class Watchdog:
    """Kills `process` and removes `folder` should this process end first, however that happens."""

    def __init__(self, process, folder):
        command = ["sh", "-c", 'read _; kill -9 "$0"; rm -rf "$1"', str(process.pid), folder]
        self._shell = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def dismiss(self):
        self._shell.kill()
        self._shell.communicate()


def free_ports():
    """Below the ephemeral range, so that no client's socket takes a port while its server restarts."""
    for port in random.SystemRandom().sample(range(15000, 32000), 200):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port
