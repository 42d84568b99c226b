"""The daemon, started from what the chart renders."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from tests.helm.chart import render
from tests.helm.pod import Image, Pod
from tests.support.daemon import LENGTH, answer
from tests.support.kafka import PASSWORD, USERNAME
from tests.support.otlp import make_request, views_of
from tests.support.wait import wait_until


@pytest.fixture(scope="module")
def image():
    with Image() as made:
        yield made


class Install:
    """A release's values, with topics of its own."""

    def __init__(self, broker, **kafka):
        self.broker, self.spans, self.scores = broker, broker.create_topic(), broker.create_topic()
        self.kafka = {"brokers": [broker.address], "topics": [self.spans], "group": self.spans} | kafka

    def release(self, sample="100%", file="length.py"):
        config = {
            "sinks": {"kafka": {"topic": self.scores}},
            "page": {"port": 0},
            "evaluators": {"length": {"python": f"evaluators/{file}"}},
            "tasks": {"all": {"sample": sample, "evaluators": ["length"]}},
        }
        return render(config=json.dumps(config), evaluatorFiles={file: LENGTH}, kafka=self.kafka)

    def send(self):
        self.broker.produce(self.spans, [make_request([answer() for _ in range(5)])])

    def scored(self):
        return sum(len(views_of(record)) for record in self.broker.read_all(self.scores))


def test_it_scores_unprivileged_and_takes_an_upgrade_without_a_restart(broker, image):
    install = Install(broker)
    release = install.release(sample="0%")
    with Pod(release, image) as pod:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path = release.container[probe]["httpGet"]["path"]
            wait_until(lambda path=path: pod.get(path)[0] == 200, 60)
        assert psutil.Process(pod.process.pid).uids().effective != 0
        install.send()
        wait_until(lambda: pod.metric("skipped_total", reason="not_sampled") == 5)

        pod.update(install.release(sample="100%", file="renamed.py"))
        wait_until(lambda: pod.metric("task_sample_ratio") == 1)
        install.send()
        wait_until(lambda: install.scored() == 5)
        assert (pod.metric("rebalances_total"), pod.metric("restart_needed")) == (1, 0)
        assert pod.stop(release.template["spec"]["terminationGracePeriodSeconds"]) == 0


class Tokens(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["content-length"]))
        login = base64.b64decode(self.headers["authorization"].split()[1]).decode()
        parts = [{"alg": "none"}, {"sub": USERNAME, "iat": int(time.time()), "exp": int(time.time()) + 600}]
        token = "".join(
            base64.urlsafe_b64encode(json.dumps(p).encode()).decode().strip("=") + "." for p in parts
        )
        self.send_response(200 if login == f"{USERNAME}:{PASSWORD}" and b"scope=kafka" in form else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token}).encode())


@pytest.fixture
def token_url():
    with HTTPServer(("127.0.0.1", 0), Tokens) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("login", ["mutual TLS", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_it_logs_in_to_kafka_with_secrets_by_reference(apache_kafka, image, token_url, login):
    made = apache_kafka.certificates
    files = {"ca.crt": made.ca_file, "tls.crt": made.cert_file, "tls.key": made.key_file}
    secrets = {
        "tls": {name: path.read_text() for name, path in files.items()},
        "login": {"username": USERNAME, "password": PASSWORD},
    }
    tls, sasl = {"enabled": True, "existingSecret": "tls"}, {}
    if login == "mutual TLS":
        tls |= {"certKey": "tls.crt", "keyKey": "tls.key"}
    else:
        sasl = {"mechanism": login, "existingSecret": "login"}
    if login == "OAUTHBEARER":
        sasl["oauth"] = {"tokenUrl": token_url, "scope": "kafka"}
    address = apache_kafka.addresses["SASL_SSL" if sasl else "MTLS"]
    install = Install(apache_kafka, brokers=[address], tls=tls, sasl=sasl)
    with Pod(install.release(), image, secrets) as pod:
        pod.wait_ready()
        install.send()
        wait_until(lambda: install.scored() == 5)
