"""How a template's interpreter is started, and what it may read."""

import os
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from spanscore.evaluators.environments import Environment
from spanscore_sandbox.policy.approved import BUNDLED
from spanscore_sandbox.protocol import Setup

_OUR_PACKAGES = ("spanscore_sandbox", "msgspec", "RestrictedPython", *sorted(BUNDLED))
_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"),
    *("/etc/ld.so.cache", "/etc/localtime", "/usr/share/zoneinfo"),
)
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE", "TZ")
_FIXED = {
    "HOME": "/nonexistent",
    "OMP_NUM_THREADS": "1",  # The jail allows no threads.
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",  # Every replica orders a set alike, so a replay gives the same score.
    "PYTHONUTF8": "1",
}


def setup_for(environment: Environment, libraries: Iterable[str], kernel_jail: bool) -> Setup:
    slow_to_import = {*BUNDLED, *environment.modules, "asyncio"}
    packages = [str(environment.site_packages)] if environment.site_packages else []
    data = tuple(map(str, environment.nltk_data))
    return Setup(
        kernel_jail,
        next(iter(packages), None),
        data,
        preload=tuple(sorted(slow_to_import & {name.partition(".")[0] for name in libraries})),
        readable=(*_library_folders(), *packages, *data),
    )


def start_interpreter(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Calls a module's `main`, in a session of its own that the terminal's signals do not reach."""
    # -S, since a .pth file can run anything. The packages are found where this process found them.
    search = list(dict.fromkeys([*_site_packages(), *(str(folder.parent) for folder in _package_folders())]))
    script = f"import sys; sys.path += {search!r}; from {module} import main; main(*sys.argv[1:])"
    return subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", script, *arguments],
        env={name: os.environ[name] for name in _INHERITED if name in os.environ} | _FIXED,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        **options,
    )


@cache
def kernel_jail_available() -> bool:
    return start_interpreter("spanscore_sandbox.jail.probe", stderr=subprocess.DEVNULL).wait() == 0


@cache
def _library_folders() -> tuple[str, ...]:
    """Not all of sys.path: the working folder, or an editable install, may hold secrets."""
    standard = os.path.dirname(os.__file__)
    folders = [standard, *_SYSTEM]
    folders += [os.path.join(sys.base_exec_prefix, "lib"), *_site_packages(), *map(str, _package_folders())]
    folders += [path for path in sys.path if path.endswith("lib-dynload")]
    found = [folder for folder in folders if os.path.exists(folder)]
    return tuple(dict.fromkeys([*found, *map(os.path.realpath, found)]))


def _site_packages() -> list[str]:
    return [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]


@cache
def _package_folders() -> list[Path]:
    specs = filter(None, map(find_spec, _OUR_PACKAGES))
    return [Path(spec.origin).parent for spec in specs if spec.origin]
