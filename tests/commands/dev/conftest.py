import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from http.client import HTTPConnection
from textwrap import dedent

import pytest

from tests.support.daemon import COMMAND, LENGTH, merged
from tests.support.wait import wait_until

CONFIG = {
    "sinks": {"file": {"path": "scores.jsonl"}},
    "server": {"listen": "127.0.0.1:0"},
    "page": {"port": 0},
    "evaluators": {"length": {"python": "length.py"}},
    "tasks": {"all": {"sample": "100%", "evaluators": ["length"]}},
}


class Dev:
    """`spanscore dev` in a process group of its own, as a shell would start it."""

    def __init__(self, folder):
        self.folder = folder
        self.process = None

    def configure(self, evaluator=LENGTH, **sections):
        (self.folder / "length.py").write_text(dedent(evaluator))
        (self.folder / "spanscore.yaml").write_text(json.dumps(merged(CONFIG, sections), indent=1))

    def start(self, *arguments, port=0, **config):
        self.configure(**config)
        with (self.folder / "out").open("wb") as out, (self.folder / "err").open("wb") as err:
            command = [*COMMAND, "dev", "--port", str(port), *arguments]
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdout=out, stderr=err, start_new_session=True
            )
        wait_until(lambda: "Receiver" in self.out or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.err
        return self

    @property
    def out(self):
        return (self.folder / "out").read_text()

    @property
    def err(self):
        return (self.folder / "err").read_text()

    def port(self, name):
        return int(re.search(rf"{name} +http://127.0.0.1:(\d+)", self.out)[1])

    def request(self, body, headers=(), method="POST", path="/v1/traces", to="Receiver"):
        """Returns the response, with its `body` read."""
        connection = HTTPConnection("127.0.0.1", self.port(to), timeout=60)
        try:
            connection.request(
                method, path, body, {"Content-Type": "application/x-protobuf", **dict(headers)}
            )
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def scored_ids(self):
        path = self.folder / "scores.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line)["span_id"] for line in lines]

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def stop(self):
        self.press_ctrl_c()
        return self.process.wait(90)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            with suppress(ProcessLookupError):
                self.process.kill()
            self.process.wait()
            print(self.err[-4000:])


@pytest.fixture
def dev(tmp_path):
    with Dev(tmp_path) as dev:
        yield dev


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Dev(tmp_path_factory.mktemp("dev")) as dev:
        yield dev.start("--send", windows={"trace_quiet": "1s"})
