"""llama.cpp's OpenAI-compatible server with a small open model. Both are fetched once, and cached."""

import hashlib
import os
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.helm.tools import run, unavailable
from tests.support.environments import python_with
from tests.support.servers import Watchdog, free_ports
from tests.support.wait import wait_until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "key-5550123"
CONTEXT_TOKENS = 4096

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spanscore")
_CONVERTER = Path(__file__).with_name("to_gguf.py")
_CONVERTER_NEEDS = ["gguf==0.19.0", "huggingface-hub", "ml-dtypes", "safetensors"]


@contextmanager
def serving(folder):
    """Yields the server's base URL."""
    port = next(free_ports())
    command = ["nice", _program(), "--model", _weights(folder), "--offline", "--api-key", KEY]
    command += ["--host", "127.0.0.1", "--port", port, "--ctx-size", CONTEXT_TOKENS]
    command += ["--threads", 1, "--parallel", 1]
    with subprocess.Popen(list(map(str, command))) as process:
        watchdog = Watchdog(process, folder)
        try:
            wait_until(lambda: process.poll() is not None or _is_ready(port), timeout=120)
            assert process.poll() is None, "llama-server did not start"
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
            watchdog.dismiss()


def _is_ready(port):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
        return True


def _program():
    prefix = _CACHE / "llama.cpp"
    installed = prefix / "bin" / "llama-server"
    if found := shutil.which("llama-server") or shutil.which(installed):
        return found
    if not shutil.which("micromamba"):
        unavailable("neither llama-server nor micromamba is on PATH")
    channel = ["--override-channels", "--channel", "conda-forge"]
    done = run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, "llama.cpp=*=cpu*")
    if done.returncode:
        unavailable(f"llama.cpp cannot be installed from conda-forge: {done.stderr[-500:]}")
    return installed


def _weights(folder):
    digest = hashlib.sha256(MODEL.encode() + _CONVERTER.read_bytes()).hexdigest()
    path = _CACHE / f"model-{digest[:12]}.gguf"
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        python = python_with(folder / "venv", *_CONVERTER_NEEDS)
        subprocess.run(["nice", python, _CONVERTER, MODEL, partial], check=True)
        partial.rename(path)
    return path
