import base64
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError

from spanscore.config.kafka import Cluster
from spanscore.kafka.clients import client_options, explain
from spanscore.kafka.producer import make_producer
from tests.support.kafka import PASSWORD, USERNAME, EmbeddedKafka
from tests.support.otlp_server import Reply
from tests.support.wait import wait_until


def grant(expires_in=600):
    claims = {"sub": USERNAME, "iat": int(time.time()) - 5, "exp": int(time.time()) + 600}
    parts = [
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims)
    ]
    token = "".join(f"{part.rstrip('=')}." for part in parts)
    return Reply(
        200, json.dumps({"access_token": token, "expires_in": expires_in}).encode(), "application/json"
    )


def oauth(server):
    client = {"client_id": "scorer", "client_secret": "a:b", "scope": "kafka"}
    return {"mechanism": "OAUTHBEARER", "oauth": {"token_url": f"{server.http_url}/token", **client}}


async def send(cluster, topic):
    producer = make_producer(cluster)
    try:
        await producer.start()
        await producer.send_and_wait(topic, b"hello")
    finally:
        await producer.stop()


async def round_trip(broker, cluster):
    topic = broker.create_topic(partitions=1)
    await send(cluster, topic)
    options = client_options(cluster) | {"fetch_max_wait_ms": 10}
    async with AIOKafkaConsumer(topic, group_id=topic, auto_offset_reset="earliest", **options) as consumer:
        value = (await consumer.getone()).value
    assert broker.committed(topic, topic) == broker.end_offsets(topic) == {0: 1}
    return value


@pytest.mark.parametrize("listener", ["SSL", "MTLS"])
async def test_tls(apache_kafka, listener):
    tls = apache_kafka.certificates.settings(mutual=listener == "MTLS")

    assert (
        await round_trip(apache_kafka, Cluster(brokers=apache_kafka.addresses[listener], tls=tls)) == b"hello"
    )


@pytest.mark.parametrize("listener", ["SASL_PLAINTEXT", "SASL_SSL"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"])
async def test_sasl(apache_kafka, server, listener, mechanism):
    server.default = grant()
    login = {"mechanism": mechanism, "username": USERNAME, "password": PASSWORD}
    cluster = Cluster(
        brokers=apache_kafka.addresses[listener],
        tls=apache_kafka.certificates.settings() if listener == "SASL_SSL" else None,
        sasl=oauth(server) if mechanism == "OAUTHBEARER" else login,
    )

    assert await round_trip(apache_kafka, cluster) == b"hello"


@pytest.mark.parametrize("listener", ["SSL", "MTLS", "SASL_PLAINTEXT"])
async def test_wrong_credentials_are_a_kafka_error(apache_kafka, listener):
    wrong = {
        "SSL": {"tls": True},
        "MTLS": {"tls": apache_kafka.certificates.settings()},
        "SASL_PLAINTEXT": {"sasl": {"mechanism": "SCRAM-SHA-256", "username": USERNAME, "password": "wrong"}},
    }

    with pytest.raises(KafkaError):
        await send(Cluster(brokers=apache_kafka.addresses[listener], **wrong[listener]), "any")


def token_provider(server):
    return client_options(Cluster(brokers="localhost", sasl=oauth(server)))["sasl_oauth_token_provider"]


async def test_a_token_is_kept_until_it_nears_its_end(server):
    server.script(grant(expires_in=0), grant(expires_in="600"))
    provider = token_provider(server)

    for _ in range(4):
        await provider.token()

    assert [request.body for request in server.requests] == [b"grant_type=client_credentials&scope=kafka"] * 2
    assert base64.b64decode(server.requests[0].headers["authorization"].split()[1]) == b"scorer:a%3Ab"


@pytest.mark.parametrize("reply", [Reply(401), Reply(200, b"<html>"), Reply(307, headers={"Location": "/"})])
async def test_a_failed_grant_is_a_kafka_error(server, reply):
    server.script(reply)

    with pytest.raises(KafkaError, match="token_url"):
        await token_provider(server).token()


async def test_a_refused_grant_is_named_and_not_asked_for_again_at_once(apache_kafka, server, monkeypatch):
    monkeypatch.setattr("spanscore.kafka.oauth._PAUSE_SECONDS", 3600)
    server.default = Reply(401)
    cluster = Cluster(brokers=apache_kafka.addresses["SASL_PLAINTEXT"], sasl=oauth(server))
    for _ in range(3):
        with pytest.raises(KafkaError) as raised:
            await send(cluster, "any")

    assert explain(raised.value, cluster) == "the OAuth token_url answered 401; check sasl.oauth"
    assert len(server.requests) == 1
    monkeypatch.setattr("spanscore.kafka.oauth._PAUSE_SECONDS", 0)
    server.default = grant()
    assert await round_trip(apache_kafka, cluster) == b"hello"


async def test_the_embedded_broker_serves_a_group_in_silence(capfd):
    with EmbeddedKafka() as embedded:
        assert await round_trip(embedded, Cluster(brokers=embedded.address)) == b"hello"

    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("apache_kafka")
def test_the_test_broker_does_not_outlive_a_killed_run():
    run = (
        "from tests.support.kafka import *\nwith ApacheKafka() as k: print(k.process.pid, k.folder); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-uc", run], cwd=Path(__file__).parents[2], text=True, **pipes
    ) as owner:
        pid, folder = owner.stdout.readline().split()
        java = psutil.Process(int(pid))
        owner.kill()
        owner.wait()

    wait_until(lambda: not Path(folder).exists())
    wait_until(lambda: not java.is_running() or java.status() == psutil.STATUS_ZOMBIE)
