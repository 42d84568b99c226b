"""What a laptop needs in place of a Kafka cluster and a Collector."""
