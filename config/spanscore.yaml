# yaml-language-server: $schema=spanscore.schema.json
#
# An example to copy. It serves the compose stack, the Helm chart and `spanscore run` alike.
# A running daemon takes up changes to `evaluators` and `tasks`. The other sections need a restart.

kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
  topics: [otlp_spans]
  start: latest # Where a new group begins. `earliest` scores the past too.

# An offset is committed once every sink has its scores.
sinks:
  kafka: {topic: otlp_scores} # collector.yaml reads this topic, and passes it on to the trace backend.
  # otlp:
  #   endpoint: https://otlp.example.com
  #   headers: {authorization: "Bearer ${OTLP_TOKEN}"}

page:
  trace_url: "http://localhost:16686/trace/{trace_id}" # Links each score to its trace, here in Jaeger.

sandbox:
  timeout: 5s
  memory: 256MB

# What to measure. `spanscore check` runs the examples.
evaluators:
  codenames:
    python: evaluators/codenames.py
    params: {names: [heron, basalt]}
    examples:
      - {given: {output: "Heron ships in May."}, expect: {score: 0, label: leaked}}
      - {given: {output: "We open at nine."}, expect: {score: 1, label: clean}}
  answered: {builtin: no_refusal}
  no_pii: {builtin: no_pii}

# Which spans, and how many of them.
tasks:
  replies:
    filter: span_kind = 'LLM'
    sample: 100% # Lower it as traffic grows.
    always: latency_ms > 20000 # Scored whatever the sample, and kept out of the means.
    group_by: model # One line on the dashboard for each model.
    evaluators:
      - use: codenames # Its variable `output` maps itself to the reply's text.
      - use: answered
      - use: no_pii
      - use: no_pii
        name: no_pii_in_question
        variables: {output: input}
