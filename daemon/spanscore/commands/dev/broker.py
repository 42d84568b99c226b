"""A Kafka broker inside this process: librdkafka's mock cluster."""

import ctypes
from contextlib import ExitStack
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any, Self

from confluent_kafka import cimpl

_PRODUCER = 0


class EmbeddedBroker:
    """Listens on loopback. It makes topics of 4 partitions on first use and keeps 5 MB of each partition.

    It is driven through librdkafka's C API, because the Python binding can neither stop a mock cluster nor
    shorten the 3 s that a group's first member waits.
    """

    address: str

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            settings = _call("conf_new", returns=c_void_p)
            _call("conf_set", c_void_p(settings), b"log_level", b"0", None, c_size_t(0), returns=c_int)
            client = c_void_p(
                _call("new", _PRODUCER, c_void_p(settings), None, c_size_t(0), returns=c_void_p)
            )
            if not client:
                raise OSError("the embedded broker cannot start its threads")
            stack.callback(_call, "destroy", client)
            cluster = c_void_p(_call("mock_cluster_new", client, 1, returns=c_void_p))
            if not cluster:
                raise OSError("the embedded broker cannot listen on 127.0.0.1")
            stack.callback(_call, "mock_cluster_destroy", cluster)
            _call("mock_group_initial_rebalance_delay_ms", cluster, 0)
            self.address = _call("mock_cluster_bootstraps", cluster, returns=c_char_p).decode()
            self._cluster, self._running = cluster, stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def create_topic(self, name: str, partitions: int) -> None:
        if _call("mock_topic_create", self._cluster, name.encode(), partitions, 1, returns=c_int):
            raise ValueError(f"the embedded broker already has a topic {name}")


def _call(name: str, *arguments: object, returns: type | None = None) -> Any:
    function = ctypes.CDLL(cimpl.__file__)[f"rd_kafka_{name}"]  # Found in the library that the binding links.
    function.restype = returns
    return function(*arguments)
