# What `spanscore demo` runs. The app beside it is a made-up bike shop's support agent.

log: {level: warning}

evaluators:
  grounded: {python: evaluators/grounded.py}
  policy:
    python: evaluators/policy.py
    params: {terms: [heron, basalt]}
  tone: {python: evaluators/tone.py}
  order_complete: {python: evaluators/order_complete.py}

tasks:
  answers:
    filter: span_kind = 'LLM' AND finish_reason = 'stop'
    sample: 100%
    group_by: model
    evaluators:
      - use: grounded
        variables: {sources: "messages[0].content"}
  replies:
    filter: span_kind = 'AGENT'
    sample: 50%
    always: latency_ms > 6000
    evaluators: [policy, tone]
  tools:
    filter: span_kind = 'TOOL'
    sample: 100%
    evaluators: [order_complete]
