"""Fills the cache with packages, nltk data and models. Only `spanscore install` comes here."""

import hashlib
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any
from urllib.parse import quote, urljoin, urlsplit
from xml.etree import ElementTree

from packaging.requirements import Requirement
from uv import find_uv_bin

from spanscore.config.load import Config
from spanscore.config.problems import BadConfig
from spanscore.evaluators.environments import CACHE_VARIABLE, HubModel, nltk_folder, packages_folder
from spanscore.evaluators.loading import problem_with, source_of
from spanscore.evaluators.params import hub_model
from spanscore.evaluators.requirements import declared_requirements
from spanscore.tasks.evaluator import CannotLoad

NLTK_INDEX_VARIABLE = "SPANSCORE_NLTK_INDEX"
_NLTK_INDEX = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/index.xml"
_HUB = "https://huggingface.co"
_TIMEOUT = 120
_MISSING_BOUNDS = {"reward-kit": "mcp<2", "ragas": "langchain-community<0.4.2"}
"""These SDKs cannot be imported with the newest release of a package that they depend on."""


class CannotInstall(Exception):
    """The cache is as it was. The message gives the cause."""


def installs_for(config: Config) -> dict[Path, tuple[str, Callable[[Path], None]]]:
    """For each folder of the cache, what belongs there in words, and the function that puts it there."""
    installs: dict[Path, tuple[str, Callable[[Path], None]]] = {}
    problems = []
    for name in (name for name, settings in config.settings.evaluators.items() if not settings.judge):
        source = source_of(config, name)
        try:
            requirements = declared_requirements(source)
            if folder := packages_folder(requirements):
                installs[folder] = ", ".join(requirements), partial(_install_packages, requirements)
            for data in source.nltk_data:
                installs[nltk_folder(data)] = f"nltk data {data}", partial(_install_nltk_data, data)
            for model in filter(None, starmap(hub_model, source.params.items())):
                installs[model.folder] = str(model), partial(_install_model, model)
        except CannotLoad as error:
            problems.append(problem_with(config, name, error))
    if problems:
        raise BadConfig(problems)
    return installs


def _install_packages(requirements: tuple[str, ...], folder: Path) -> None:
    with _appearing_whole(folder) as staged:
        command = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable]
        # Building from source would run the package's code outside the sandbox.
        command += ["--only-binary", ":all:", "--no-sources"]
        (constraints := staged.with_name("constraints.txt")).write_text("\n".join(_constraints(requirements)))
        command += ["--constraint", constraints.as_uri()]
        # A worker cannot write bytecode, and the folder must outlive uv's own cache.
        command += ["--compile-bytecode", "--link-mode", "copy", "--target", str(staged), "--", *requirements]
        done = subprocess.run(command, cwd=staged, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CannotInstall(done.stderr.strip())


def _constraints(requirements: tuple[str, ...]) -> list[str]:
    """The missing bounds that these packages need, unless the evaluator lists the dependency itself."""
    named = {Requirement(text).name for text in requirements}
    bounds = (bound for name, bound in _MISSING_BOUNDS.items() if name in named)
    return [bound for bound in bounds if Requirement(bound).name not in named]


def _install_nltk_data(name: str, folder: Path) -> None:
    """Copies it from this machine's own nltk data if it is there, and otherwise downloads it."""
    with _appearing_whole(folder) as staged:
        copies = _local_copies(name)
        for found in copies:
            target = staged / found.parent.name / found.name
            target.parent.mkdir(exist_ok=True)
            (shutil.copytree if found.is_dir() else shutil.copyfile)(found, target)
        if not copies:
            _download_nltk_data(name, staged)


def _local_copies(name: str) -> list[Path]:
    from nltk.data import path as roots  # Importing nltk takes most of a second.

    for root in map(Path, roots):
        if found := [*root.glob(f"*/{name}"), *root.glob(f"*/{name}.zip")]:
            return found
    return []


def _download_nltk_data(name: str, folder: Path) -> None:
    """nltk's own downloader cannot use a proxy or a mirror on a private network."""
    index = os.environ.get(NLTK_INDEX_VARIABLE) or _NLTK_INDEX
    try:
        listed = ElementTree.fromstring(_fetch(index)).iter("package")
        package = next((each.attrib for each in listed if each.get("id") == name), None)
        if package is None:
            raise CannotInstall(f"nltk's index has no package {name}; write an id such as punkt_tab")
        _unpack(package, _fetch(urljoin(index, package["url"])), folder)
    except (ElementTree.ParseError, KeyError, zipfile.BadZipFile) as error:
        raise CannotInstall(f"nltk's index or its archive of {name} is malformed: {error!r}") from None


def _fetch(url: str) -> bytes:
    fix = f"set {NLTK_INDEX_VARIABLE} to a mirror's index.xml, or NLTK_DATA to a folder that has the data"
    with _response(url, fix) as response:
        return response.read()


@contextmanager
def _response(url: str, fix: str, token: str | None = None) -> Iterator[http.client.HTTPResponse]:
    try:
        if not url.startswith(("https://", "http://")):
            raise ValueError("the address must start with https:// or http://")
        if "@" in urlsplit(url).netloc:  # urllib would not send them, and its error would quote them.
            raise ValueError("the address cannot hold a user or a password")
        request = urllib.request.Request(url)
        if token:
            if not token.isprintable():  # The error would quote it.
                raise ValueError("the token holds a control character")
            request.add_unredirected_header("Authorization", f"Bearer {token}")  # Not for the file's CDN.
        with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
            yield response
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise CannotInstall(f"cannot download it: {error}; {fix}") from None


def _unpack(package: dict[str, str], archive: bytes, folder: Path) -> None:
    algorithm, key = ("sha256", "sha256_checksum") if "sha256_checksum" in package else ("md5", "checksum")
    if hashlib.new(algorithm, archive, usedforsecurity=False).hexdigest() != package[key]:
        raise CannotInstall("the download does not match the checksum in nltk's index; try again")
    if not package["subdir"].isidentifier():
        raise CannotInstall(f"nltk's index would put it in {package['subdir']!r}, not a folder's name")
    target = folder / package["subdir"] / f"{package['id']}.zip"
    target.parent.mkdir()
    target.write_bytes(archive)
    with zipfile.ZipFile(target) as opened:
        if package.get("unzip", "1") == "1":
            opened.extractall(target.parent)


def _install_model(model: HubModel, folder: Path) -> None:
    hub = (os.environ.get("HF_ENDPOINT") or _HUB).rstrip("/")
    try:
        listed = list(_hub_files(hub, model))
        for pattern in (patterns := model.files or ["*"]):
            if not any(fnmatchcase(file["path"], pattern) for file in listed):
                raise CannotInstall(f"it has no file like {pattern} at that revision")
        with _appearing_whole(folder) as staged:
            for file in listed:
                if any(fnmatchcase(file["path"], pattern) for pattern in patterns):
                    _download_file(f"{hub}/{model.repository}/resolve/{model.revision}/", file, staged)
    except (KeyError, TypeError) as error:
        raise CannotInstall(f"the hub's list of its files is malformed: {error!r}") from None


def _hub_files(hub: str, model: HubModel) -> Iterator[dict[str, Any]]:
    url = f"{hub}/api/models/{model.repository}/tree/{model.revision}?recursive=true"
    while url.startswith(f"{hub}/"):
        with _from_hub(url) as response:
            page, links = json.load(response), response.headers.get("Link", "")
        yield from (entry for entry in page if entry["type"] == "file")
        url = following[1] if (following := re.search(r'<([^>]+)>;\s*rel="next"', links)) else ""


def _download_file(base: str, file: dict[str, Any], folder: Path) -> None:
    target = folder / file["path"]
    if not target.resolve().is_relative_to(folder):
        raise CannotInstall(f"the hub lists {file['path']!r}, which is outside the model's folder")
    # A large file is listed with its SHA-256, and any other with its git object id.
    digest = (
        hashlib.sha256()
        if "lfs" in file
        else hashlib.sha1(b"blob %d\0" % file["size"], usedforsecurity=False)
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as written, _from_hub(base + quote(file["path"])) as response:
        while chunk := response.read(2**20):
            digest.update(chunk)
            written.write(chunk)
    if digest.hexdigest() != file.get("lfs", file)["oid"]:
        raise CannotInstall(f"{file['path']} does not match the checksum that the hub lists; try again")


def _from_hub(url: str) -> AbstractContextManager[http.client.HTTPResponse]:
    fix = "check its name and revision; set HF_TOKEN for a private model, or HF_ENDPOINT for a mirror"
    return _response(url, fix, os.environ.get("HF_TOKEN", "").strip())


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `folder` once all is well, so that no reader sees half of it."""
    try:
        folder.parent.mkdir(0o755, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".installing-") as scratch:
            staged = Path(scratch, folder.name)
            staged.mkdir()
            yield staged
            # An image is built by one user and run by another, and nltk refuses data that others can write.
            for path in (staged, *staged.rglob("*")):
                path.chmod(0o755 if path.is_dir() else 0o644)
            staged.rename(folder)
    except OSError as error:
        if not os.path.isdir(folder):  # Otherwise another install finished first.
            raise CannotInstall(f"cannot write to the cache: {error}; {CACHE_VARIABLE} moves it") from None
