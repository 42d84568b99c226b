"""What can be checked of config/ and the Dockerfile without a container engine."""

import json
import re
import shutil
from pathlib import Path

from tests.helm.chart import render
from tests.helm.tools import REPOSITORY, output_of
from tests.support.daemon import spanscore

CONFIG = REPOSITORY / "config"
DOCKERFILE = (REPOSITORY / "Dockerfile").read_text()


def compose_services():
    return json.loads(output_of("docker-compose", "-f", CONFIG / "compose.yaml", "config", "--format=json"))[
        "services"
    ]


def test_the_example_passes_check():
    done = spanscore("check", "-c", CONFIG / "spanscore.yaml")
    assert done.returncode == 0, done.stderr


def test_the_chart_takes_the_example():
    files = f"config={CONFIG}/spanscore.yaml,evaluatorFiles.codenames\\.py={CONFIG}/evaluators/codenames.py"
    data = render("--set-file", files).one("ConfigMap", "spanscore")["data"]
    assert data == {"spanscore.yaml": (CONFIG / "spanscore.yaml").read_text()}


def test_the_compose_stack_mounts_real_files_and_stays_on_loopback():
    services = compose_services().values()
    sources = [Path(volume["source"]) for service in services for volume in service.get("volumes", [])]
    assert sources
    assert [source for source in sources if not source.exists()] == []
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_the_stacks_prometheus_loads_its_config_and_the_charts_rules(tmp_path):
    for volume in compose_services()["prometheus"]["volumes"]:
        shutil.copy(volume["source"], tmp_path / Path(volume["target"]).name)
    assert "rules found" in output_of("promtool", "check", "config", tmp_path / "prometheus.yml")


def test_the_build_is_sent_just_what_it_copies():
    copied = {
        path
        for line in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.MULTILINE)
        for path in line.split()
    }
    assert copied == set(re.findall(r"^!(.*)", (REPOSITORY / ".dockerignore").read_text(), re.MULTILINE))
    assert [path for path in copied if not (REPOSITORY / path).exists()] == []


def test_the_image_and_the_chart_agree():
    release = render()
    assert (
        "\nUSER {runAsUser}:{runAsGroup}\n".format(**release.template["spec"]["securityContext"])
        in DOCKERFILE
    )
    assert f"\nCMD {json.dumps(release.container['args'])}\n" in DOCKERFILE
    assert f"SPANSCORE_SERVER__LISTEN={release.env['SPANSCORE_SERVER__LISTEN']}\n" in DOCKERFILE
