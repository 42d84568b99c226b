"""Brokers for tests and benchmarks. Each is a context manager."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from spanscore.commands.dev.broker import EmbeddedBroker
from tests.support.certificates import Certificates
from tests.support.kafka_jars import kafka_jars
from tests.support.kafka_topics import TIMEOUT, Topics, unique_name
from tests.support.servers import Watchdog, free_ports
from tests.support.wait import wait_until

USERNAME, PASSWORD = "scorer", "heron-basalt"

_PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "SSL": "SSL",
    "MTLS": "SSL",
    "SASL_PLAINTEXT": "SASL_PLAINTEXT",
    "SASL_SSL": "SASL_SSL",
    "CONTROLLER": "PLAINTEXT",
}
_LOGINS = {
    "PLAIN": f'plain.PlainLoginModule required user_{USERNAME}="{PASSWORD}"',
    "SCRAM-SHA-256": "scram.ScramLoginModule required",
    "SCRAM-SHA-512": "scram.ScramLoginModule required",
    "OAUTHBEARER": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
}
_SETTINGS = Path(__file__).with_name("kafka.properties")
_REPLICATED = {
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "replica.lag.time.max.ms": 5000,
}
_QUICK_JVM = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
_QUIET_JVM = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]


class EmbeddedKafka(EmbeddedBroker, Topics):
    def create_topic(self, name=None, partitions=4, config=None):
        assert not config, "only Apache Kafka has topic settings"
        name = name or unique_name("topic")
        super().create_topic(name, partitions)
        return name


class _Administered(Topics):
    replication_factor = 1
    """Of a topic that is created without one."""

    def create_topic(self, name=None, partitions=4, config=None, replication_factor=None):
        name = name or unique_name("topic")
        admin = self.admin()
        topic = NewTopic(name, partitions, replication_factor or self.replication_factor, config=config or {})
        admin.create_topics([topic])[name].result(TIMEOUT)
        self._wait_for_leaders(name, partitions)
        return name

    def add_partitions(self, topic, total):
        """Grows the topic to `total` partitions."""
        admin = self.admin()
        admin.create_partitions([NewPartitions(topic, total)])[topic].result(TIMEOUT)
        self._wait_for_leaders(topic, total)

    def delete_records(self, topic, partition, before):
        """Drops the records below offset `before`, as retention would."""
        admin = self.admin()
        for deleted in admin.delete_records([TopicPartition(topic, partition, before)]).values():
            deleted.result(TIMEOUT)

    def delete_topic(self, topic):
        admin = self.admin()
        admin.delete_topics([topic])[topic].result(TIMEOUT)
        wait_until(lambda: topic not in admin.list_topics(timeout=TIMEOUT).topics)

    def topics(self, prefix):
        """The names that begin with it."""
        return [name for name in self.admin().list_topics(timeout=TIMEOUT).topics if name.startswith(prefix)]

    def partitions(self, topic):
        """{number: its metadata}, which gives node ids as `leader`, `replicas` and `isrs`."""
        return self.admin().list_topics(topic, TIMEOUT).topics[topic].partitions

    def admin(self):
        return AdminClient(self._client_settings())

    def _wait_for_leaders(self, topic, partitions):
        def led():
            with suppress(KafkaException):
                return len(self.end_offsets(topic)) == partitions

        wait_until(led)


class ApacheKafka(_Administered):
    """One KRaft node on loopback. Raises KafkaUnavailable where it cannot be had.

    `address` is its PLAINTEXT listener, and `addresses` has SSL, MTLS, SASL_PLAINTEXT and SASL_SSL too.
    SASL takes USERNAME and PASSWORD, or any unsigned JWT. It creates no topic by itself.
    """

    def __init__(self, **settings):
        self._java = ["java", *_QUICK_JVM, *_QUIET_JVM, "-cp", f"{kafka_jars()}/*"]
        self._settings = settings
        self.process = None
        self.is_frozen = False
        self.addresses = {
            name: f"127.0.0.1:{port}" for name, port in zip(_PROTOCOLS, free_ports(), strict=False)
        }
        self.address = self.addresses["PLAINTEXT"]

    def __enter__(self):
        try:
            self._format()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        """Starts on the same ports and data as before, unless it is running, and waits until it serves."""
        if not self.process:
            self._launch()
            wait_until(self._listens, timeout=120)
            wait_until(self._serves, timeout=60)

    def stop(self):
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def freeze(self):
        """Returns once every thread has stopped: for a moment after the signal, some still answer."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        self.is_frozen = True

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
        self.is_frozen = False

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def flipped(self, topic, place):
        """One bit of partition 0 on disk, in the byte at `place(log)`."""
        with next((self.folder / "data" / f"{topic}-0").glob("*.log")).open("r+b") as segment:
            at = place(log := segment.read())
            os.pwrite(segment.fileno(), bytes([log[at] ^ 1]), at)
            try:
                yield
            finally:
                os.pwrite(segment.fileno(), log[at : at + 1], at)

    def _launch(self):
        with (self.folder / "log").open("ab") as log:
            command = [*self._java, "kafka.Kafka", self.folder / "server.properties"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        self._watchdog = Watchdog(self.process, self.folder)

    def _end(self, signal_number):
        if self.process:
            self.thaw()
            self.process.send_signal(signal_number)
            self.process.wait(60)
            self._watchdog.dismiss()
            self.process = None

    def _listens(self):
        assert self.process.poll() is None, f"Kafka exited:\n{(self.folder / 'log').read_text()[-3000:]}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(self.address.partition(":")[2]))) == 0

    def _serves(self):
        with suppress(KafkaException):
            cluster = (admin := self.admin()).list_topics(timeout=2)
            ends = {
                TopicPartition(name, number): OffsetSpec.latest()
                for name, topic in cluster.topics.items()
                for number in topic.partitions
            }
            # Only an answer shows that a partition is served: metadata names its leader sooner.
            for answer in admin.list_offsets(ends, request_timeout=5).values() if ends else ():
                answer.result()
            return cluster.brokers

    def _format(self):
        self.folder = Path(tempfile.mkdtemp(prefix="spanscore-kafka-"))
        self.certificates = Certificates(self.folder)
        path = self.folder / "server.properties"
        settings = self._own_settings() | self._settings
        path.write_text(_SETTINGS.read_text() + "".join(f"{key}={settings[key]}\n" for key in settings))
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USERNAME},password={PASSWORD}]" for bits in (256, 512)]
        tool = [*self._java, "kafka.tools.StorageTool", "format", "-t", "spanscore-test-cluster"]
        done = subprocess.run([*tool, "-c", path, *users], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def _voter(self):
        return f"1@{self.addresses['CONTROLLER']}"

    def _own_settings(self):
        return {
            "log.dirs": self.folder / "data",
            "listeners": ",".join(f"{name}://{address}" for name, address in self.addresses.items()),
            "listener.security.protocol.map": ",".join(map(":".join, _PROTOCOLS.items())),
            "controller.quorum.voters": self._voter(),
            "ssl.keystore.location": self.certificates.server_file,
            "ssl.truststore.location": self.certificates.ca_file,
            "sasl.enabled.mechanisms": ",".join(_LOGINS),
        } | {
            f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": (
                f"org.apache.kafka.common.security.{login};"
            )
            for listener in ("sasl_plaintext", "sasl_ssl")
            for mechanism, login in _LOGINS.items()
        }


class _Broker(ApacheKafka):
    """A member of a KafkaCluster."""

    def __init__(self, node_id, controller, settings):
        super().__init__(**settings)
        self.node_id = node_id
        del self.addresses["CONTROLLER"]
        self._controller = controller

    def _own_settings(self):
        return super()._own_settings() | {"node.id": self.node_id, "process.roles": "broker"}

    def _voter(self):
        return self._controller._voter()

    def _serves(self):
        """Other brokers may be down, so some partitions may have no leader."""
        with suppress(KafkaException):
            return self.node_id in self.admin().list_topics(timeout=2).brokers


class _Controller(ApacheKafka):
    def __init__(self, settings):
        super().__init__(**settings)
        self.address = self.addresses["CONTROLLER"]
        self.addresses = {"CONTROLLER": self.address}

    def _own_settings(self):
        return super()._own_settings() | {"node.id": 0, "process.roles": "controller"}

    def _voter(self):
        return f"0@{self.address}"


class KafkaCluster(_Administered):
    """Three brokers, and a controller apart from them, so that any of the three may be lost.

    `brokers` maps node ids (1 to 3) to objects with ApacheKafka's `kill`, `stop`, `start`, `restart`,
    `freeze` and `thaw`. `address` lists all three. A topic has three replicas unless told otherwise, but
    the brokers' own default is one, as in Apache Kafka.
    """

    replication_factor = 3

    def __init__(self, **settings):
        settings = _REPLICATED | settings
        self._controller = _Controller(settings)
        self.brokers = {node_id: _Broker(node_id, self._controller, settings) for node_id in (1, 2, 3)}
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self):
        nodes = [self._controller, *self.brokers.values()]
        with ExitStack() as stack:
            for node in nodes:
                stack.push(node)
                node._format()
            self._controller._launch()
            self.start()
            self._nodes = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._nodes.close()

    def start(self):
        """Starts or thaws every broker, and waits until all replicas are in sync."""
        for broker in self.brokers.values():
            broker.thaw() if broker.process else broker._launch()
        for broker in self.brokers.values():
            wait_until(broker._listens, timeout=180)
        wait_until(self._in_sync, timeout=120)

    def leader(self, topic, partition=0):
        """The broker that leads it now."""
        return self.brokers[self.partitions(topic)[partition].leader]

    def _in_sync(self):
        with suppress(KafkaException):
            cluster = self.admin().list_topics(timeout=2)
            partitions = [p for topic in cluster.topics.values() for p in topic.partitions.values()]
            return len(cluster.brokers) == 3 and all(len(p.isrs) == len(p.replicas) for p in partitions)

    def _client_settings(self):
        """A client that began with a lost broker would wait for it."""
        serving = [b.address for b in self.brokers.values() if b.process and not b.is_frozen]
        return super()._client_settings() | {"bootstrap.servers": ",".join(serving) or self.address}
