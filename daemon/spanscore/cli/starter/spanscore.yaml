# spanscore check            validates this file and runs the examples
# spanscore dev              scores the spans that your app sends to http://127.0.0.1:4318
# spanscore eval FILE...     scores saved spans, or a dataset
# spanscore run              scores spans from Kafka

kafka:
  brokers: localhost:9092
  topics: [otlp_spans]
  group: spanscore   # Replicas that share a group split the spans, so each deployment needs its own.

sinks:
  file: {path: scores.jsonl}
  # otlp: {endpoint: "http://localhost:4318"}

evaluators:
  policy:
    python: evaluators/policy.py
    params: {terms: [heron, basalt]}
    examples:
      - {given: {output: "Heron ships in May"}, expect: {score: 0, label: fail}}
      - {given: {output: "We are open until six."}, expect: {score: 1, label: pass}}

tasks:
  answers:
    filter: span_kind = 'LLM'
    sample: 100%
    evaluators:
      - use: policy
