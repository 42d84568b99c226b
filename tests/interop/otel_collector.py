"""A real OpenTelemetry Collector, built once from the Go modules in collector/."""

import hashlib
import json
import os
import subprocess
from functools import cache
from pathlib import Path

from tests.helm.tools import output_of
from tests.support.daemon import merged
from tests.support.wait import wait_until

_SOURCE = Path(__file__).with_name("collector")
_NO_TELEMETRY = {"service": {"telemetry": {"metrics": {"level": "none"}}}}


@cache
def collector_binary():
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_SOURCE.iterdir()))).hexdigest()
    binary = Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spanscore", f"collector-{digest[:12]}"
    )
    if not binary.exists():
        partial = binary.with_suffix(f".{os.getpid()}")
        quick = ["-gcflags=all=-N -l", "-ldflags=-s -w"]
        output_of("go", "build", *quick, "-o", partial, cwd=_SOURCE, env=os.environ | {"CGO_ENABLED": "0"})
        partial.rename(binary)
    return binary


class Collector:
    def __init__(self, path, config, env=None):
        path.write_text(json.dumps(merged(config, _NO_TELEMETRY)))
        self._log = path.with_suffix(".log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [collector_binary(), "--config", path], stderr=log, env=env or {}
            )

    def __enter__(self):
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        print(self._log.read_text()[-3000:])

    def _is_ready(self):
        assert self._process.poll() is None, "the Collector exited"
        return "Everything is ready" in self._log.read_text()
