import asyncio
import base64
import json
import os
import re
import subprocess
import sys
import time
from contextlib import aclosing
from pathlib import Path

import psutil
import pytest
import uvloop
from aiokafka.errors import KafkaError
from aiokafka.protocol.admin import ApiVersionResponse_v0, SaslHandShakeResponse_v1
from yarl import URL

from spanscore.config.kafka import Cluster, Kafka
from spanscore.kafka.clients import client_options, explain
from spanscore.kafka.producer import Publisher
from spanscore.util.errors import BadInput
from tests.support.kafka import PASSWORD, USERNAME, EmbeddedKafka
from tests.support.kafka_reading import reading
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


def oauth(server, **more):
    client = more | {"client_id": "scorer", "client_secret": "a:b", "scope": "kafka"}
    return {"mechanism": "OAUTHBEARER", "oauth": {"token_url": f"{server.http_url}/token", **client}}


async def send(cluster, topic, value=b"hello"):
    async with aclosing(Publisher(cluster)) as publisher:
        await publisher.publish(topic, value)


async def round_trip(broker, cluster, value=b"hello"):
    topic = broker.create_topic(partitions=1)
    await send(cluster, topic, value)
    async with reading(Kafka(**dict(cluster)), topic) as reader:
        (record,) = (await reader.to_the_end()).records
    return record.value


@pytest.mark.parametrize("listener", ["SSL", "MTLS"])
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_tls(apache_kafka, listener, run):
    tls, value = apache_kafka.certificates.settings(mutual=listener == "MTLS"), os.urandom(900_000)

    assert (
        run(round_trip(apache_kafka, Cluster(brokers=apache_kafka.addresses[listener], tls=tls), value))
        == value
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


async def test_clients_share_one_token(server):
    server.default = grant()

    assert len(set(await asyncio.gather(*(token_provider(server).token() for _ in range(20))))) == 1
    assert len(server.requests) == 1


async def test_a_token_that_the_broker_refuses_is_named(apache_kafka, server):
    server.default = Reply(200, b'{"access_token": "not.a.token"}', "application/json")
    cluster = Cluster(brokers=apache_kafka.addresses["SASL_PLAINTEXT"], sasl=oauth(server))
    with pytest.raises(KafkaError) as raised:
        await send(cluster, "any")

    assert "refuses the login" in explain(raised.value, cluster)


async def login_sent_by(sasl):
    """What a stand-in broker is told. It offers OAUTHBEARER, and hangs up at the login."""
    replies = {
        18: ApiVersionResponse_v0(0, [(17, 1, 1), (36, 0, 0)]).encode(),
        17: SaslHandShakeResponse_v1(0, ["OAUTHBEARER"]).encode(),
    }
    logins = []

    async def serve(reader, writer):
        while not logins:
            request = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
            if reply := replies.get(int.from_bytes(request[:2])):
                writer.write((4 + len(reply)).to_bytes(4) + request[4:8] + reply)
            else:
                logins.append(request.partition(b"n,,\1")[2].decode())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as broker:
        with pytest.raises(KafkaError):
            await send(
                Cluster(brokers=f"127.0.0.1:{broker.sockets[0].getsockname()[1]}", sasl=sasl, tls=False),
                "any",
            )
    return dict(pair.split("=", 1) for pair in logins[0].rstrip("\1").split("\1"))


async def test_extensions_are_sent_with_the_token(server):
    server.default = Reply(200, b'{"access_token": "abc"}', "application/json")
    extensions = {"logicalCluster": "lkc-1", "identityPoolId": "pool-a=b"}

    assert await login_sent_by(oauth(server, extensions=extensions)) == {"auth": "Bearer abc"} | extensions


MSK = {"mechanism": "AWS_MSK_IAM", "region": "eu-west-1"}


@pytest.fixture
def _no_aws_credentials(monkeypatch, tmp_path):
    """And no address at which the SDK would look for some."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


@pytest.mark.usefixtures("_no_aws_credentials")
async def test_msk_gets_a_request_signed_with_the_keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")

    token = (await login_sent_by(MSK))["auth"].removeprefix("Bearer ")

    url = URL(base64.urlsafe_b64decode(token + "==").decode())
    assert (url.host, url.query["Action"]) == ("kafka.eu-west-1.amazonaws.com", "kafka-cluster:Connect")
    assert re.fullmatch(
        r"made-up-id/\d{8}/eu-west-1/kafka-cluster/aws4_request", url.query["X-Amz-Credential"]
    )
    assert re.fullmatch("[0-9a-f]{64}", url.query["X-Amz-Signature"])


@pytest.mark.usefixtures("_no_aws_credentials")
async def test_missing_aws_credentials_are_named(apache_kafka):
    tls = apache_kafka.certificates.settings()
    cluster = Cluster(brokers=apache_kafka.addresses["SASL_SSL"], tls=tls, sasl=MSK)
    with pytest.raises(KafkaError) as raised:
        await send(cluster, "any")

    assert "no credentials for AWS_MSK_IAM (none were found)" in explain(raised.value, cluster)


def test_msk_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)

    with pytest.raises(BadInput, match="the extra msk"):
        client_options(Cluster(brokers="localhost", sasl=MSK))


async def test_the_embedded_broker_serves_in_silence(capfd):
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
