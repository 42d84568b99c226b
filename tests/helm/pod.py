"""Plays the kubelet: lays a rendered pod's volumes out on disk, and runs its command as an ordinary user."""

import os
import shutil
import site
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.helm.tools import REPOSITORY
from tests.support.daemon import Daemon


class Pod(Daemon):
    """`secrets` holds each Secret's data by its name. The container's / is the folder `root`."""

    def __init__(self, release, image, secrets=None):
        self._secrets = secrets or {}
        self.root = Path(tempfile.mkdtemp(prefix="pod-", dir=image.folder))
        self.root.chmod(0o755)
        self.update(release)
        arguments = map(self._rooted, release.container["args"])
        env = {name: self._value(value) for name, value in release.env.items()}
        env |= {"SPANSCORE_SERVER__LISTEN": "127.0.0.1:0", "HOME": "/nonexistent"} | image.env
        ids = release.template["spec"]["securityContext"]
        user = {"user": ids["runAsUser"], "group": ids["runAsGroup"], "extra_groups": []}
        self._log = self.root / "log"
        with self._log.open("wb") as log:
            command = [image.python, "-S", "-m", "spanscore", *arguments]
            self.process = subprocess.Popen(
                command, stderr=log, env=env, cwd="/", **(user if _is_root() else {})
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log_text()[-6000:])

    def update(self, release):
        """What the kubelet does for a running pod after `helm upgrade`."""
        volumes = {each["name"]: each for each in release.template["spec"]["volumes"]}
        self._set_mode(0o755)
        for mount in release.container["volumeMounts"]:
            _project(self._files(volumes[mount["name"]], release), Path(self._rooted(mount["mountPath"])))
        self._set_mode(0o555)

    def _files(self, volume, release):
        if secret := volume.get("secret"):
            return {
                item["path"]: self._secrets[secret["secretName"]][item["key"]] for item in secret["items"]
            }
        if reference := volume.get("configMap"):
            return release.one("ConfigMap", reference["name"]).get("data", {})
        return {}

    def _value(self, value):
        if isinstance(value, dict):
            return self._secrets[value["secretKeyRef"]["name"]][value["secretKeyRef"]["key"]]
        return self._rooted(value)

    def _rooted(self, text):
        return f"{self.root}{text}" if text.startswith("/") else text

    def _set_mode(self, mode):
        for folder, _, _ in os.walk(self.root / "etc"):
            os.chmod(folder, mode)


class Image:
    """This Python and its packages, placed where any user can read them."""

    def __enter__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="spanscore-image-")
        self.folder = Path(self._temporary.name)
        self.folder.chmod(0o755)
        prefix = Path(sys.base_prefix).resolve()
        home = self._readable(prefix, "site-packages", "test")
        self.python = home / Path(sys.executable).resolve().relative_to(prefix)
        libraries = [*map(Path, site.getsitepackages()), REPOSITORY / "daemon", REPOSITORY / "sandbox"]
        search = os.pathsep.join(str(self._readable(each)) for each in libraries if each.exists())
        self.env = {"PYTHONHOME": str(home), "LD_LIBRARY_PATH": f"{home}/lib", "PYTHONPATH": search}
        return self

    def __exit__(self, *_):
        self._temporary.cleanup()

    def _readable(self, folder, *without):
        if not _is_root() or all(each.stat().st_mode & 0o001 for each in (folder, *folder.parents)):
            return folder
        copy = self.folder / folder.name
        return shutil.copytree(folder, copy, True, shutil.ignore_patterns(*without), _link_or_copy)


def _project(files, folder):
    """The kubelet's way: each name links through ..data, which is swapped in one step."""
    folder.mkdir(parents=True, exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    version.chmod(0o755)
    for name, text in files.items():
        (version / name).write_bytes(text.encode())
        (version / name).chmod(0o444)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(folder / "..data")
    for name in files:
        with suppress(FileExistsError):
            (folder / name).symlink_to(f"..data/{name}")


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _is_root():
    return os.geteuid() == 0
