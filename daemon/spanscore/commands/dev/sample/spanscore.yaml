# What `spanscore demo` runs. The app beside it is a made-up bike shop's support agent.

log: {level: warning}

evaluators:
  grounded: {python: evaluators/grounded.py}
  policy:
    python: evaluators/policy.py
    params: {terms: [heron, basalt]}
  tone: {python: evaluators/tone.py}
  order_complete: {python: evaluators/order_complete.py}
  within_budget: {builtin: within_budget, params: {max_steps: 4, max_latency_ms: 6000}}
  fresh_replies: {python: evaluators/fresh_replies.py}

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
  runs:
    scope: trace
    filter: any(span_kind = 'TOOL')
    sample: 100%
    evaluators: [within_budget]
  chats:
    scope: session
    sample: 100%
    evaluators: [fresh_replies]

windows: {trace_quiet: 1s, session_idle: 6s}   # Far below the defaults, so that there is soon something to see.
