"""What we use or replace inside aiokafka. A release that moves any of it fails at import, and not in use."""

import inspect
import pkgutil
from importlib.metadata import version

RELIED_ON = {
    "conn:create_conn": "AIOKafkaConnection connect",
    "conn:AIOKafkaConnection.connect": "_writer",
    "conn:AIOKafkaConnection.close": "_writer _closed_fut",
    "conn:AIOKafkaConnection._do_version_lookup": "_versions send",
    "conn:AIOKafkaConnection._do_sasl_handshake": "authenticator_oauth step _send_sasl_token",
    "conn:AIOKafkaConnection._send_sasl_token": "_writer",
    "conn:AIOKafkaConnection.authenticator_oauth": "OAuthAuthenticator _sasl_oauth_token_provider",
    "client:AIOKafkaClient.bootstrap": "create_conn",
    "client:AIOKafkaClient._get_conn": "create_conn",
    "client:AIOKafkaClient._md_synchronizer": "_metadata_update",
    "cluster:ClusterMetadata.update_metadata": "_listeners unauthorized_topics",
    "consumer.consumer:AIOKafkaConsumer.__init__": "_client _subscription _coordinator",
    "consumer.consumer:AIOKafkaConsumer.start": "_client bootstrap _fetcher _coordinator",
    "consumer.consumer:AIOKafkaConsumer.commit": "_subscription subscription assignment commit_offsets",
    "consumer.consumer:AIOKafkaConsumer.committed": "_coordinator fetch_committed_offsets",
    "consumer.consumer:AIOKafkaConsumer.getmany": "_coordinator check_errors",
    "consumer.fetcher:Fetcher.close": "_fetch_task cancel",
    "consumer.group_coordinator:GroupCoordinator.__init__": (
        "_coordination_task _heartbeat_task _commit_refresh_task"
    ),
    "consumer.group_coordinator:GroupCoordinator._on_join_prepare": "on_partitions_revoked iscoroutine",
}
"""For each of its functions, the names that it must still use. An override is no good unless it is called."""


def require_internals() -> None:
    for place, names in RELIED_ON.items():
        try:
            used = inspect.unwrap(pkgutil.resolve_name(f"aiokafka.{place}")).__code__.co_names
        except (ImportError, AttributeError):
            used = ()
        if missing := [name for name in names.split() if name not in used]:
            raise ImportError(
                f"spanscore cannot work with aiokafka {version('aiokafka')}, whose {place} does not use "
                f"{missing[0]}; install spanscore again, to get the aiokafka that it asks for"
            )
