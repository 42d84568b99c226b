"""Connects aiokafka's clients to a configured cluster."""

from typing import Any

from aiokafka.errors import KafkaConnectionError

from spanscore.config.kafka import Cluster, Sasl
from spanscore.kafka.connection import mend_connections
from spanscore.kafka.oauth import ClientCredentials

mend_connections()


def client_options(cluster: Cluster) -> dict[str, Any]:
    """The keyword arguments that every aiokafka client takes."""
    transport = "SSL" if cluster.tls else "PLAINTEXT"
    return {
        "bootstrap_servers": list(cluster.brokers),
        "client_id": "spanscore",
        "security_protocol": f"SASL_{transport}" if cluster.sasl else transport,
        "ssl_context": cluster.tls.context() if cluster.tls else None,
        **(_sasl_options(cluster.sasl) if cluster.sasl else {}),
    }


def explain(error: BaseException, cluster: Cluster) -> str:
    if isinstance(error, KafkaConnectionError):
        brokers = ", ".join(cluster.brokers)
        return f"no broker answers at {brokers}; check kafka.brokers, and the TLS and SASL settings"
    return str(error) or type(error).__name__


def _sasl_options(sasl: Sasl) -> dict[str, Any]:
    return {
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password.get_secret_value() if sasl.password is not None else None,
        "sasl_oauth_token_provider": ClientCredentials(sasl.oauth) if sasl.oauth else None,
    }
