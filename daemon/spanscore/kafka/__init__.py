"""Talks to Kafka, and knows nothing of spans. All use of aiokafka's private parts is in this package."""
