"""Small helpers that know nothing of spans or Kafka."""
