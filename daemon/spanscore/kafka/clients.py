"""Connects aiokafka's clients to a configured cluster."""

import ssl
from typing import Any

from aiokafka.conn import collect_hosts
from aiokafka.errors import KafkaConnectionError, SaslAuthenticationFailed, UnsupportedSaslMechanismError

from spanscore.config.kafka import Cluster, Sasl
from spanscore.kafka.connection import failures
from spanscore.kafka.oauth import ClientCredentials, NoToken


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
    """In words that hold no secret."""
    if not isinstance(error, KafkaConnectionError):
        return str(error) or type(error).__name__
    for host, port, _ in collect_hosts(list(cluster.brokers), randomize=False):
        match failures.get((host, port)):
            case ssl.SSLCertVerificationError() as cause:
                return f"{host}:{port} is not trusted ({cause.verify_message}); check tls.ca_file"
            case SaslAuthenticationFailed() | UnsupportedSaslMechanismError() as cause:
                return f"{host}:{port} refuses the login ({type(cause).__name__}); check the sasl settings"
            case NoToken() as cause:
                return f"{cause.args[0]}; check sasl.oauth"
    brokers = ", ".join(cluster.brokers)
    return f"no broker answers at {brokers}; check kafka.brokers, and the TLS and SASL settings"


def _sasl_options(sasl: Sasl) -> dict[str, Any]:
    return {
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password.get_secret_value() if sasl.password is not None else None,
        "sasl_oauth_token_provider": ClientCredentials(sasl.oauth) if sasl.oauth else None,
    }
