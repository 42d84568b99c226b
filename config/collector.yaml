# For the OpenTelemetry Collector's contrib distribution.
#
#   apps ──► Collector ──► backend ◄── Collector ◄── otlp_scores
#                └──► otlp_spans ──► spanscore ──────────┘

receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC_LISTEN:-localhost:4317}"}
      http: {endpoint: "${env:OTLP_HTTP_LISTEN:-localhost:4318}"}
  kafka/scores:
    brokers: ["${env:KAFKA_BROKERS:-localhost:9092}"]
    group_id: otel-collector-scores
    initial_offset: earliest
    traces: {topics: [otlp_scores], encoding: otlp_proto}

exporters:
  kafka/spans:
    brokers: ["${env:KAFKA_BROKERS:-localhost:9092}"]
    traces: {topic: otlp_spans, encoding: otlp_proto}
    partition_traces_by_id: true
    producer:
      compression: zstd
      required_acks: all
    # Prompts make spans large, and a record over the broker's 1 MB is dropped. So batch by size, not by count.
    sending_queue:
      batch: {sizer: bytes, min_size: 200000, max_size: 900000, flush_timeout: 200ms}
  otlp_grpc/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
    tls: {insecure: true} # For a backend on the same private network.

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [kafka/spans, otlp_grpc/backend]
    traces/scores:
      receivers: [kafka/scores]
      exporters: [otlp_grpc/backend]
