"""Traces and sessions on Kafka: re-keying, progress marks and checkpoints."""
