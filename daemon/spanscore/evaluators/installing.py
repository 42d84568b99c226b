"""Fills the cache with packages and nltk data. Only `spanscore install` comes here."""

import hashlib
import http.client
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin
from xml.etree import ElementTree

from uv import find_uv_bin

from spanscore.evaluators.environments import CACHE_VARIABLE

NLTK_INDEX_VARIABLE = "SPANSCORE_NLTK_INDEX"
_NLTK_INDEX = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/index.xml"
_TIMEOUT = 30


class CannotInstall(Exception):
    """The cache is as it was. The message gives the cause."""


def install_packages(requirements: tuple[str, ...], folder: Path) -> None:
    with _appearing_whole(folder) as staged:
        command = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable]
        # Building from source would run the package's code outside the sandbox.
        command += ["--only-binary", ":all:", "--no-sources"]
        # A worker cannot write bytecode, and the folder must outlive uv's own cache.
        command += ["--compile-bytecode", "--link-mode", "copy", "--target", str(staged), "--", *requirements]
        done = subprocess.run(command, cwd=staged, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CannotInstall(done.stderr.strip())


def install_nltk_data(name: str, folder: Path) -> None:
    """Copies it from this machine's own nltk data if it is there, and otherwise downloads it."""
    with _appearing_whole(folder) as staged:
        copies = _local_copies(name)
        for found in copies:
            target = staged / found.parent.name / found.name
            target.parent.mkdir(exist_ok=True)
            (shutil.copytree if found.is_dir() else shutil.copyfile)(found, target)
        if not copies:
            _download(name, staged)


def _local_copies(name: str) -> list[Path]:
    from nltk.data import path as roots  # Importing nltk takes most of a second.

    for root in map(Path, roots):
        if found := [*root.glob(f"*/{name}"), *root.glob(f"*/{name}.zip")]:
            return found
    return []


def _download(name: str, folder: Path) -> None:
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
    try:
        if not url.startswith(("https://", "http://")):
            raise ValueError("the address must start with https:// or http://")
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
            return bytes(response.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise CannotInstall(
            f"cannot download it: {error}; set {NLTK_INDEX_VARIABLE} to a mirror's index.xml, "
            "or NLTK_DATA to a folder that has the data"
        ) from None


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
