"""Where an evaluator's packages, nltk data and models are cached. Nothing here installs."""

import hashlib
import os
import re
import sys
import sysconfig
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from spanscore.evaluators.requirements import declared_requirements
from spanscore.evaluators.source import PythonSource
from spanscore.tasks.evaluator import CannotLoad
from spanscore_sandbox.builtins import BUILTIN_IMPORTS
from spanscore_sandbox.policy.approved import BUNDLED

CACHE_VARIABLE = "SPANSCORE_CACHE_DIR"


@dataclass(frozen=True)
class Environment:
    site_packages: Path | None = None
    nltk_data: tuple[Path, ...] = ()
    modules: frozenset[str] = frozenset()
    """The top-level names that it adds to those that every evaluator may import."""
    requirements: tuple[str, ...] = ()


@dataclass(frozen=True)
class HubModel:
    """A model on Hugging Face, at one commit."""

    repository: str
    revision: str
    files: tuple[str, ...]
    """Patterns for the files to fetch. No patterns means all of them."""

    def __str__(self) -> str:
        return f"the model {self.repository}"

    @property
    def folder(self) -> Path:
        key = hashlib.sha256("\n".join((self.revision, *self.files)).encode()).hexdigest()[:16]
        return cache_folder() / "models" / f"{self.repository.replace('/', '--')}-{key}"


def environment_for(source: PythonSource) -> Environment:
    requirements = declared_requirements(source)
    packages = packages_folder(requirements)
    data = {name: nltk_folder(name) for name in sorted(source.nltk_data)}
    missing = [f"nltk data {name}" for name, folder in data.items() if not os.path.isdir(folder)]
    if packages and not os.path.isdir(packages):
        missing = [*requirements, *missing]
    if missing:
        raise not_installed(missing)
    modules = _modules_in(packages) | (BUILTIN_IMPORTS if source.is_builtin else frozenset())
    return Environment(packages, tuple(data.values()), modules, requirements)


def not_installed(missing: list[str]) -> CannotLoad:
    return CannotLoad(
        f"not installed: {', '.join(missing)}; run `spanscore install` with this config "
        f"(the cache is {cache_folder()}, and {CACHE_VARIABLE} moves it)"
    )


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "spanscore")
    return Path(os.path.expanduser(os.environ.get(CACHE_VARIABLE) or default)).resolve()


def packages_folder(requirements: tuple[str, ...]) -> Path | None:
    """The cache's folder for these requirements. None if the bundled packages satisfy them all."""
    if all(map(_is_bundled, requirements)):
        return None
    key = "\n".join((sys.implementation.cache_tag, sysconfig.get_platform(), *requirements))
    return cache_folder() / "packages" / hashlib.sha256(key.encode()).hexdigest()[:16]


def nltk_folder(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise CannotLoad(f"nltk_data: {name!r} is not an nltk package; write its id alone, such as punkt_tab")
    return cache_folder() / "nltk_data" / name


def _is_bundled(text: str) -> bool:
    wanted = Requirement(text)
    return wanted.name in BUNDLED and not wanted.extras and metadata.version(wanted.name) in wanted.specifier


def _modules_in(packages: Path | None) -> frozenset[str]:
    children = packages.iterdir() if packages else ()
    names = {child.name.partition(".")[0] for child in children if child.suffix in ("", ".py", ".so")}
    return frozenset(filter(str.isidentifier, names - sys.stdlib_module_names - {"bin", "__pycache__"}))
