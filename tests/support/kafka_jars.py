"""Apache Kafka's jars, resolved by Maven once and kept in the user's cache folder."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

_POM = Path(__file__).with_name("kafka-pom.xml")
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


class KafkaUnavailable(Exception):
    """Java, Maven or the download is missing."""


def kafka_jars():
    """The folder that holds them."""
    _require_java()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanscore"
    folder = cache / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test workers download once.
        if not folder.exists():
            _download(folder)
    return folder


def _require_java():
    said = (
        shutil.which("java") and subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    )
    version = re.search(r'version "(\d+)', said or "")
    if not version or int(version[1]) < 17:
        raise KafkaUnavailable("Apache Kafka needs Java 17 or later on PATH")


def _download(folder):
    if not shutil.which("mvn"):
        raise KafkaUnavailable("Apache Kafka is downloaded with Maven, and mvn is not on PATH")
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    command = ["mvn", "-B", "-q", "-f", _POM, _COPY_DEPENDENCIES, f"-DoutputDirectory={partial}"]
    try:
        maven = subprocess.run(command, capture_output=True, text=True, timeout=180)
    except subprocess.TimeoutExpired:
        raise KafkaUnavailable("Maven did not download Apache Kafka within 3 minutes") from None
    if maven.returncode:
        raise KafkaUnavailable(f"Maven could not download Apache Kafka: {maven.stdout.strip()[:300]}")
    partial.rename(folder)
