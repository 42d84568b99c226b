import re
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest

from spanscore.commands.dev import demo
from tests.support.daemon import COMMAND, spanscore


def test_it_scores_whatever_the_environment_and_leaves_nothing_behind(tmp_path):
    with ExitStack() as stack:
        for port in (4318, 9464, 9465):
            with suppress(OSError):  # Then it is taken already.
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
        deaf = (
            f"http://127.0.0.1:{stack.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
        )
        environment = {
            **dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path)),
            **dict.fromkeys(["http_proxy", "ALL_PROXY", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"], deaf),
            **dict.fromkeys(["no_proxy", "NO_PROXY"], ""),
            "OTEL_SDK_DISABLED": "true",
            "OTEL_TRACES_SAMPLER": "always_off",
            "SPANSCORE_TASKS__ANSWERS__SAMPLE": "nonsense",
        }
        done = spanscore("demo", "--duration", 0.1, cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert re.search(r"Status page +http://127.0.0.1:\d+\n", done.stdout)
    for shown in (r"\w+/\w+ +[01]\.\d\d \w+ +span ", r"0\.[0-4]\d invented", "error exception"):
        assert re.search(shown, done.stdout), done.stdout
    assert re.search(
        r"runs/within_budget +[1-9]\d* scored.*\n +chats/fresh_replies +[1-9]\d* scored", done.stdout
    )
    assert re.search(r"[\d,]+ spans read, [\d,]+ scored, [1-9]\d* error", done.stdout)
    assert re.search(r"answers/grounded .* bad, clearly worse for pedal-3-preview", done.stdout)
    assert re.search(
        r"\$ spanscore report .* --baseline pedal-2\n(.*\n)+ +pedal-3-preview .* worse\n", done.stdout
    )
    assert list(tmp_path.iterdir()) == []


def test_it_ends_quietly_when_its_reader_does():
    with subprocess.Popen(
        [*COMMAND, "demo"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline().startswith("Status page")
            process.stdout.close()
            assert process.wait(60) == 0
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def run_patched(change):
    """In a process of its own, since a daemon takes over the signals and the logs."""
    script = f"from spanscore.commands.dev import demo; from spanscore.cli import main; {change}; main()"
    command = [COMMAND[0], "-c", script, "demo", "--duration", "0.1"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_without_a_kernel_jail_it_says_so_and_still_scores():
    done = run_patched("demo.kernel_jail_available = lambda: False")
    assert done.returncode == 0, done.stderr
    assert "isolation: language" in done.stdout
    assert "without the kernel's jail" in done.stderr


def test_scoring_nothing_is_a_failure(tmp_path):
    config = tmp_path / demo.SAMPLE_CONFIG.name
    config.write_text(
        "evaluators: {e: {builtin: json_parseable}}\ntasks: {t: {sample: 0%, evaluators: [e]}}\n"
    )
    done = run_patched(f"demo.SAMPLE_CONFIG = demo.Path({str(config)!r})")
    assert done.returncode == 1
    assert "nothing was scored" in done.stderr


@pytest.mark.parametrize("duration", ["0", "nan"])
def test_a_duration_is_above_zero(duration):
    done = spanscore("demo", "--duration", duration)
    assert done.returncode == 2
    assert "above zero" in done.stderr
