"""Describes, creates and grows topics. Unlike aiokafka's admin client, it makes none by asking about it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from aiokafka.errors import (
    IncompatibleBrokerVersion,
    NodeNotReadyError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol.admin import CreatePartitionsRequest, CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

from spanscore.kafka.consumer import Consumer

FOR_EVER = -1
_TOPIC = 2
_SET_ON_THE_TOPIC = 1
_READ_AND_WRITE, _DESCRIBE = 1 << 3 | 1 << 4, 1 << 8
_TIMEOUT_MS = 20_000
_TEXT, _NODES, _UUID = CompactString("utf-8"), CompactArray(Int32), Schema(("high", Int64), ("low", Int64))


@dataclass(frozen=True)
class TopicDescription:
    partitions: int
    """0 where the daemon may not know even that."""
    replicas: int = -1
    id: str = ""
    """Tells it from an earlier topic of the same name. Empty before Kafka 2.8."""
    is_forbidden: bool = False
    """The daemon may not read it, or may not write it."""


@dataclass
class TopicSettings:
    """The defaults stand where they may not be read."""

    retention_ms: float = 7 * 86_400_000
    min_in_sync: int = 1
    has_own_min_in_sync: bool = False


class Admin:
    """Sends over a consumer's connections. Each method raises the KafkaError with which a broker refuses."""

    def __init__(self, consumer: Consumer) -> None:
        self._client = consumer.fetcher.client

    async def describe(self, names: Collection[str]) -> dict[str, TopicDescription]:
        """Without those that do not exist."""
        found = {}
        for topic in (await self._send(_DescribeTopics(names))).to_object()["topics"]:
            error = for_code(code := topic["error_code"])
            if error is TopicAuthorizationFailedError:
                found[topic["topic"]] = TopicDescription(0, is_forbidden=True)
            elif not code:
                found[topic["topic"]] = _description(topic)
            elif error is not UnknownTopicOrPartitionError:
                raise error
        return found

    async def settings(self, names: Collection[str]) -> dict[str, TopicSettings]:
        found = {name: TopicSettings() for name in names}
        keys = ["retention.ms", "min.insync.replicas"]
        try:
            response = names and await self._send(DescribeConfigsRequest([(_TOPIC, n, keys) for n in names]))
        except IncompatibleBrokerVersion:
            return found
        for *_, name, entries in response.resources if response else ():
            for key, value, _read_only, source, *_ in entries:
                if key == "retention.ms":
                    found[name].retention_ms = math.inf if int(value) == FOR_EVER else int(value)
                elif key == "min.insync.replicas":
                    found[name].min_in_sync = int(value)
                    found[name].has_own_min_in_sync = source == _SET_ON_THE_TOPIC
        return found

    async def create(
        self, name: str, partitions: int, replicas: int, settings: Mapping[str, str], *, only_asks: bool
    ) -> None:
        topic: tuple[object, ...] = (name, partitions, replicas, [], list(settings.items()))
        await self._change(CreateTopicsRequest([topic], _TIMEOUT_MS, only_asks))

    async def grow(self, name: str, partitions: int) -> None:
        await self._change(CreatePartitionsRequest([(name, (partitions, None))], _TIMEOUT_MS, False))

    async def _change(self, request: Any) -> None:
        await self._client.force_metadata_update()
        controller = self._client.cluster.controller
        ((_, code, *_),) = (await self._send(request, controller and controller.nodeId)).topic_errors
        if code:
            raise for_code(code)

    async def _send(self, request: Any, node: int | None = None) -> Any:
        """To that broker, or else to any that can be reached."""
        others = [broker.nodeId for broker in self._client.cluster.brokers()]
        for each in [self._client.get_random_node() if node is None else node, *others]:
            if await self._client.ready(each):
                return await self._client.send(each, request)
        raise NodeNotReadyError("no broker answers")


def _description(topic: Mapping[str, Any]) -> TopicDescription:
    partitions, allowed = topic["partitions"], topic.get("allowed", 0)
    number = topic.get("id", {}).get("low", 0)
    return TopicDescription(
        len(partitions),
        min((len(partition["replicas"]) for partition in partitions), default=-1),
        f"{number % 2**32:x}" if number else "",
        # A broker that does not say what is allowed does not claim that this very request was.
        bool(allowed & _DESCRIBE) and allowed & _READ_AND_WRITE != _READ_AND_WRITE,
    )


def _each(*fields: tuple[str, object]) -> CompactArray:
    return CompactArray(*fields, tagged_fields=())


class _MetadataResponse10(Response):  # type: ignore[misc]
    """The first version with topics' ids, which aiokafka lacks."""

    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _each(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            _each(
                *[("error_code", Int16), ("topic", _TEXT), ("id", _UUID), ("is_internal", Boolean)],
                (
                    "partitions",
                    _each(
                        *[("error_code", Int16), ("partition", Int32), ("leader", Int32), ("epoch", Int32)],
                        *[("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES)],
                    ),
                ),
                ("allowed", Int32),
            ),
        ),
        ("allowed_on_cluster", Int32),
        tagged_fields=(),
    )


class _MetadataRequest10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _MetadataResponse10
    SCHEMA = Schema(
        ("topics", _each(("id", _UUID), ("topic", _TEXT))),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class _DescribeTopics(Request[MetadataRequest_v4 | _MetadataRequest10]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, names: Collection[str]) -> None:
        self._names = list(names)

    def build(self, version: Any) -> Any:
        if version is MetadataRequest_v4:
            return version(self._names, False)
        return version([((0, 0), name) for name in self._names], False, False, True)
