"""Scores as OTLP spans and log records, over HTTP or gRPC."""
