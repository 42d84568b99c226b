title: The funnel
panels:
  - title: What became of the traffic
    about: Over the range, summed over the chosen evaluators. Choose one to follow each span once. Queued work counts once it leaves its queue.
    kind: bargauge
    queries:
      seen: >-
        sum(increase(spanscore_seen_total{@bindings}[$__range]))
        - sum(increase(spanscore_handed_on_total{@bindings}[$__range]))
      "{{reason}}": sum by (reason) (increase(spanscore_skipped_total{@bindings}[$__range]))
      failed: sum(increase(spanscore_failed_total{@bindings}[$__range]))
      scored: sum(increase(spanscore_scored_total{@bindings}[$__range]))

  - title: Scored
    about: Spans, traces or sessions a second whose scores every sink has acknowledged.
    unit: ops
    queries:
      "{{task}} / {{evaluator}}": sum by (task, evaluator) (rate(spanscore_scored_total{@bindings}[$__rate_interval]))

  - title: Matched but skipped
    about: A rise in `missing_variable` often means that the instrumentation changed.
    unit: ops
    queries:
      "{{task}} / {{evaluator}}: {{reason}}": >-
        sum by (task, evaluator, reason) (
          rate(spanscore_skipped_total{@bindings, reason!~"not_sampled|filtered"}[$__rate_interval]))

  - title: Queued
    about: Work that goes through a topic. A judge's does, and so does that of a slow evaluator or a failing sink.
    unit: ops
    queries:
      "{{task}} / {{evaluator}}": sum by (task, evaluator) (rate(spanscore_handed_on_total{@bindings}[$__rate_interval]))

  - title: Sampling
    about: The share that each task samples. It follows a reload.
    unit: percentunit
    queries:
      "{{task}}": max by (task) (spanscore_task_sample_ratio{@tasks})

  - title: Error share
    about: Calls that failed. An error is never counted as a score.
    unit: percentunit
    queries:
      "{{task}} / {{evaluator}}": >-
        sum by (task, evaluator) (rate(spanscore_failed_total{@bindings}[$__rate_interval]))
        / (sum by (task, evaluator) (
          rate(spanscore_failed_total{@bindings}[$__rate_interval])
          + rate(spanscore_scored_total{@bindings}[$__rate_interval])) > 0)

  - title: Errors by type
    about: The status page has the latest ones with their variables.
    unit: ops
    queries:
      "{{type}}": sum by (type) (rate(spanscore_errors_total{@bindings}[$__rate_interval]))
