"""Runs stages against Kafka: group membership, offsets, backpressure, scoring and reloads."""
