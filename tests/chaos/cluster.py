"""Three replicas under a group of their own, with their sinks and their judges' provider."""

import asyncio
import json
import threading
import time
import zlib
from collections import Counter
from contextlib import ExitStack, contextmanager

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tests.chaos.receiver import Receiver, scores_in
from tests.chaos.replica import Replica
from tests.chaos.tasks import configure_tasks
from tests.chaos.traffic import Sender
from tests.judges.teaching import teacher
from tests.support.daemon import COMMAND, Project
from tests.support.provider import Answer, Provider

SESSION_TIMEOUT = 3
REPLICAS = 3


class Model:
    """The provider's answers. A prompt always gets the same one, and no two jobs have the same prompt."""

    def __init__(self):
        self.paid = Counter()
        self.outage = None
        self.refused, self.fault = 0, threading.Lock()

    def __call__(self, call):
        if status := self.outage:
            self.refused += 1
            return Answer(status=status)
        self.paid[call.prompt] += 1
        explanation = f"{zlib.crc32(call.prompt.encode()):x}"
        return Answer(teacher(call).verdict | {"explanation": explanation}, seconds=0.3)


class Cluster:
    def __init__(self, project, receiver, provider):
        self.project, self.broker, self.receiver, self.provider = project, project.broker, receiver, provider
        self.model = provider.default = Model()
        self.side = Sender(self.broker, {"spans": project.topic}, "zstd")
        """Writes to a second source topic, which only this cluster reads."""
        self.replicas = []
        self.scores_topic, self.dead_topic = (
            self.broker.create_topic(f"{project.group}.{role}", partitions=1) for role in ("scores", "dead")
        )
        self.kafka_fault = threading.Lock()
        """Kafka itself bears only one at a time."""
        self.rollout = threading.Lock()
        self._starting = threading.Lock()

    @property
    def running(self):
        return [replica for replica in self.replicas if not replica.ended_by_us]

    @property
    def peak_megabytes(self):
        return max(replica.peak_megabytes for replica in self.replicas)

    def start_replica(self, command):
        with self._starting:
            name = f"replica {len(self.replicas)}{'' if command is COMMAND else ' (released)'}"
            self.replicas.append(Replica(self.project.start(ready=False, command=command), name, command))
            return self.replicas[-1]

    def queues(self):
        """The overflow topics that have been made, those of evaluators first."""
        return sorted(self.broker.topics(f"{self.project.group}.overflow."))

    def wait(self, what, condition, timeout=120):
        """Gives up at once if a replica dies, or the run ends."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert self.running, f"the run ended while waiting for {what}"
            assert not any(r.has_died for r in self.replicas), f"a replica died while waiting for {what}"
            assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
            time.sleep(0.2)
        return value

    def wait_finished(self, past):
        """Until all is committed, stage by stage, and the windows' clocks are past that time."""
        group, kafka = self.project.group, self.project.config["kafka"]
        for topic in (*kafka["topics"], *kafka.get("log_topics", ())):
            self._wait_committed(group, topic)
        for topic in (f"{group}.traces", f"{group}.sessions"):
            self._wait_for_clock(topic, past)
        done = None
        while done != (
            ends := {t: self.broker.end_offsets(t) for t in (f"{group}.jobs.main", *self.queues())}
        ):
            for topic in (done := ends):  # One queue's work can add to another's.
                self._wait_committed(topic, topic)

    def stop(self):
        self.wait(
            "an empty funnel", lambda: all(r.scrape() and not r.metric("pending") for r in self.running), 30
        )
        for replica in self.running:
            replica.stop()

    def problems(self):
        return [problem for replica in self.replicas for problem in replica.problems()]

    def scores_by_sink(self):
        keys = ("task", "id", "score", "label", "explanation")
        lines = {(*map(s.get, keys), s["error"] and s["error"]["type"]) for s in self.project.scores()}
        records = {score for record in self.broker.read_all(self.scores_topic) for score in scores_in(record)}
        return {"otlp": self.receiver.scores, "file": lines, "kafka": records}

    def dead_letters(self):
        letters = (dict(record.headers()) for record in self.broker.read_records(self.dead_topic))
        return {
            (h["spanscore.topic"].decode(), int(h["spanscore.partition"]), int(h["spanscore.offset"]))
            for h in letters
        }

    def _wait_committed(self, group, topic):
        # A replica can die between making a queue and writing to it. Nobody reads an empty queue.
        ends = {partition: end for partition, end in self.broker.end_offsets(topic).items() if end}
        self._wait_for_checkpoints(
            group, topic, ends, lambda partition, point: point.offset >= ends[partition]
        )

    def _wait_for_clock(self, topic, past):
        def is_past(_partition, point):
            return json.loads(point.metadata or "{}").get("now", 0) > past * 1000

        self._wait_for_checkpoints(topic, topic, self.broker.end_offsets(topic), is_past)

    def _wait_for_checkpoints(self, group, topic, partitions, is_done):
        places = [TopicPartition(topic, partition) for partition in partitions]

        def all_are_done():
            points = asyncio.run(_checkpoints(self.broker, group))
            return all(place in points and is_done(place.partition, points[place]) for place in places)

        self.wait(f"the commits of {topic}", all_are_done, 240)


async def _checkpoints(broker, group):
    """Through aiokafka, because confluent_kafka reads past the end of a checkpoint's metadata."""
    admin = AIOKafkaAdminClient(bootstrap_servers=broker.address)
    try:
        await admin.start()
        return await admin.list_consumer_group_offsets(group)
    except KafkaError:  # The broker is still loading its groups.
        return {}
    finally:
        await admin.close()


@contextmanager
def open_cluster(folder, broker, topics, spans, command=COMMAND, *, suits_release=False):
    """`spans` sizes the samples."""
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        project = Project(folder, broker, partitions=1)
        stack.callback(_delete_topics, project)
        cluster = Cluster(project, stack.enter_context(Receiver()), stack.enter_context(Provider()))
        stack.callback(lambda: [replica.kill() for replica in cluster.replicas])
        configure_tasks(project, spans, suits_release=suits_release)
        project.configure(
            kafka={
                "topics": [topics["spans"], project.topic],
                "log_topics": None if suits_release else [topics["logs"]],
                "session_timeout": f"{SESSION_TIMEOUT}s",
                "buffer": "6MB",
                "dead_letter_topic": cluster.dead_topic,
            },
            sinks={
                "otlp": {"endpoint": cluster.receiver.url, "max_request_size": "128KB", "timeout": "60s"},
                "kafka": {"topic": cluster.scores_topic},
                "file": {"path": "scores-shared.jsonl"},
            },
            providers={"main": cluster.provider.settings()},
        )
        for _ in range(REPLICAS):
            cluster.start_replica(command)
        yield cluster


def _delete_topics(project):
    """Or each seed would leave the broker more to recover after a crash."""
    project.broker.start()
    admin = project.broker.admin()
    own = project.broker.topics(project.group)
    for deleted in admin.delete_topics([*own, project.topic]).values():
        deleted.result(30)
