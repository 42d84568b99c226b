# The whole stack on one machine: docker compose -f config/compose.yaml up --build
# Nothing here asks for a password, so every port is published on loopback only.
name: spanscore

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_NUM_PARTITIONS: 4
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --list
      interval: 10s
      timeout: 20s
      retries: 12

  topics:
    image: apache/kafka:4.1.0
    entrypoint: [sh, -ec]
    command:
      - for topic in otlp_spans otlp_scores; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic $$topic;
        done
    depends_on:
      kafka: {condition: service_healthy}

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.1
    command: [--config, /etc/collector.yaml]
    environment:
      OTLP_GRPC_LISTEN: 0.0.0.0:4317
      OTLP_HTTP_LISTEN: 0.0.0.0:4318
      KAFKA_BROKERS: kafka:9092
      BACKEND_ENDPOINT: jaeger:4317
    volumes: [./collector.yaml:/etc/collector.yaml:ro]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on:
      topics: {condition: service_completed_successfully}

  spanscore:
    build: ..
    environment:
      KAFKA_BROKERS: kafka:9092
    # The folder, since an editor replaces a file and a mount of that file would keep the old one.
    volumes: [.:/etc/spanscore:ro]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    mem_limit: 2g
    stop_grace_period: 40s
    depends_on:
      topics: {condition: service_completed_successfully}

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/spanscore/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/spanscore.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/spanscore.yaml:ro
      - ../helm/spanscore/files/dashboard.json:/etc/dashboards/spanscore.json:ro
    ports: ["127.0.0.1:3000:3000"]
