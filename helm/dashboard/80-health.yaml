title: Health
panels:
  - title: Trouble
    about: Each should be 0.
    kind: stat
    width: 24
    height: 4
    red_from: 1
    queries:
      Replicas without Kafka: sum(1 - min by (instance) (spanscore_kafka_up{@release}))
      Failing sinks: sum(max by (sink) (spanscore_sink_failing{@release}))
      Suspended evaluators: sum(max by (evaluator) (spanscore_evaluator_suspended{@release}))
      Scoring nothing: sum(max by (task, evaluator) (spanscore_scoring_nothing{@release}))
      Scores too large to add: sum(increase(spanscore_scores_too_large_total{@release}[$__range]))
      Group conflict: max(spanscore_group_conflict{@release})
      Stuck topics: sum(max by (topic) (spanscore_internal_topic_stuck{@release}))
      Topics short of replicas: sum(max by (topic) (spanscore_internal_topic_lacks_replicas{@release}))
      Reload failed: max(spanscore_reload_failed{@release})
      Restart needed: max(spanscore_restart_needed{@release})

  - title: Spans read
    about: By all replicas, before sampling.
    unit: ops
    queries:
      spans: sum(rate(spanscore_spans_total{@release}[$__rate_interval]))

  - title: Lag
    about: The age of the oldest work that waits for each task and each sink.
    unit: s
    queries:
      "task {{task}}": max by (task) (spanscore_task_lag_seconds{@tasks})
      "sink {{sink}}": max by (sink) (spanscore_sink_lag_seconds{@release})

  - title: Lag by stage
    about: Where the work waits. An `overflow` stage appears once an evaluator or a sink has fallen behind.
    unit: s
    queries:
      "{{stage}}": max by (stage) (spanscore_lag_seconds{@release})

  - title: Waiting records
    about: Kafka records that are not yet acknowledged. One record may hold many spans.
    queries:
      "{{stage}}: {{topic}}": sum by (stage, topic) (max by (stage, topic, partition) (spanscore_lag_records{@release}))

  - title: Delay
    about: From a span's end to its score's delivery, at the 95th percentile.
    unit: s
    queries:
      "{{task}}": >-
        histogram_quantile(0.95,
          sum by (task, le) (rate(spanscore_score_delay_seconds_bucket{@tasks}[$__rate_interval])))

  - title: Evaluator time
    about: One call, at the 95th percentile.
    unit: s
    queries:
      "{{evaluator}}": >-
        histogram_quantile(0.95,
          sum by (evaluator, le) (rate(spanscore_evaluator_seconds_bucket{@release}[$__rate_interval])))

  - title: Sinks
    about: Scores delivered and passed over, and requests sent again.
    unit: ops
    queries:
      "{{sink}} delivered": sum by (sink) (rate(spanscore_sink_delivered_total{@release}[$__rate_interval]))
      "{{sink}} rejected": sum by (sink) (rate(spanscore_sink_rejected_total{@release}[$__rate_interval]))
      "{{sink}} orphaned": sum by (sink) (rate(spanscore_sink_orphaned_total{@release}[$__rate_interval]))
      "{{sink}} retries": sum by (sink) (rate(spanscore_sink_retries_total{@release}[$__rate_interval]))

  - title: Unreadable or lost input
    about: Records and spans that could not be scored.
    unit: ops
    queries:
      "records: {{reason}}": sum by (reason) (rate(spanscore_bad_records_total{@release}[$__rate_interval]))
      records lost to retention: sum(rate(spanscore_lost_records_total{@release}[$__rate_interval]))
      losses of internal topics: sum(rate(spanscore_internal_topic_losses_total{@release}[$__rate_interval]))
      bad spans: sum(rate(spanscore_bad_spans_total{@release}[$__rate_interval]))

  - title: Rebalances and reloads
    about: A reload causes no rebalance. A failed commit repeats work, and loses none.
    queries:
      rebalances: sum(increase(spanscore_rebalances_total{@release}[$__rate_interval]))
      failed commits: sum(increase(spanscore_failed_commits_total{@release}[$__rate_interval]))
      "reloads {{outcome}}": sum by (outcome) (increase(spanscore_reloads_total{@release}[$__rate_interval]))

  - title: Daemon CPU
    about: Without the workers. One daemon can use about one core.
    unit: percentunit
    queries:
      "{{instance}}": sum by (instance) (rate(spanscore_process_cpu_seconds_total{@release}[$__rate_interval]))

  - title: Daemon memory
    about: Without the workers. Reading pauses when the buffered part reaches `kafka.buffer`.
    unit: bytes
    queries:
      "{{instance}}": sum by (instance) (spanscore_process_resident_memory_bytes{@release})
      "{{instance}} buffered": sum by (instance) (spanscore_buffered_bytes{@release})
