import itertools
from contextlib import AsyncExitStack
from textwrap import dedent

import pytest
import pytest_asyncio

from spanscore.config.sandbox import SandboxSettings
from spanscore.evaluators.sandbox import Sandbox, kernel_jail_available
from spanscore.evaluators.source import PythonSource


@pytest.fixture(scope="session")
def isolation():
    return "kernel" if kernel_jail_available() else "language"


@pytest.fixture
def source(tmp_path):
    """Writes code to `scorer.py` in a folder of its own, with any other files beside it."""
    folders = itertools.count()

    def write(code, files=None, **settings):
        folder = tmp_path / str(next(folders))
        for name, content in {"scorer.py": code, **(files or {})}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
            (folder / name).write_bytes(data)
        return PythonSource("scorer", folder / "scorer.py", **settings)

    return write


@pytest.fixture
async def new_sandbox(isolation):
    async with AsyncExitStack() as stack:

        async def start(**written):
            options = {
                name: written.pop(name) for name in list(written) if name not in SandboxSettings.model_fields
            }
            settings = SandboxSettings(**{"isolation": isolation} | written)
            return await stack.enter_async_context(Sandbox(settings, **options))

        yield start


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox(isolation):
    """Shared by a module's tests, which must then run on the module's loop."""
    settings = SandboxSettings(isolation=isolation, workers=4)
    async with Sandbox(settings, capture_prints=True) as shared:
        yield shared


@pytest.fixture
def call(sandbox, source):
    """The outcome of one call of some code."""

    async def run(code, output="text", **settings):
        evaluator = await sandbox.load(source(code, **settings))
        (outcome,) = (await evaluator.evaluate([{"output": output}])).outcomes
        return outcome

    return run
