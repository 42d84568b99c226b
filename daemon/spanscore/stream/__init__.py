"""Kafka stages, offsets and backpressure."""
