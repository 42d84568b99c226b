# Prometheus can load this file as it is. The chart narrows the job matcher to its own release, and
# replaces each number that a comment names with the value in prometheusRule.thresholds.
groups:
  - name: spanscore.quality
    interval: 1m
    rules:
      # `recent` is the last hour, and `past` is the day before that hour.
      - record: score:spanscore_score_count:recent
        expr: |
          sum by (namespace, job, task, evaluator, name) (
            increase(spanscore_score_count{job=~".*spanscore.*", sample="sampled"}[1h]))
      - record: score:spanscore_score_count:past
        expr: |
          sum by (namespace, job, task, evaluator, name) (
            increase(spanscore_score_count{job=~".*spanscore.*", sample="sampled"}[1d] offset 1h))
      - record: score:spanscore_score_mean:recent
        expr: |
          sum by (namespace, job, task, evaluator, name) (
            increase(spanscore_score_positive_total{job=~".*spanscore.*", sample="sampled"}[1h])
            - increase(spanscore_score_negative_total{job=~".*spanscore.*", sample="sampled"}[1h])
          ) / (score:spanscore_score_count:recent{job=~".*spanscore.*"} > 0)
      - record: score:spanscore_score_mean:past
        expr: |
          sum by (namespace, job, task, evaluator, name) (
            increase(spanscore_score_positive_total{job=~".*spanscore.*", sample="sampled"}[1d] offset 1h)
            - increase(spanscore_score_negative_total{job=~".*spanscore.*", sample="sampled"}[1d] offset 1h)
          ) / (score:spanscore_score_count:past{job=~".*spanscore.*"} > 0)
      - record: score:spanscore_score_size:past
        expr: |
          sum by (namespace, job, task, evaluator, name) (
            increase(spanscore_score_positive_total{job=~".*spanscore.*", sample="sampled"}[1d] offset 1h)
            + increase(spanscore_score_negative_total{job=~".*spanscore.*", sample="sampled"}[1d] offset 1h)
          ) / (score:spanscore_score_count:past{job=~".*spanscore.*"} > 0)
      # The most that scores between -1 and 1 can vary. Larger ones are taken to vary by half their size.
      - record: score:spanscore_score_variance:past
        expr: |
          (score:spanscore_score_size:past{job=~".*spanscore.*"} > 1.05) ^ 2 / 4
          or clamp_min(
            score:spanscore_score_size:past{job=~".*spanscore.*"}
            - score:spanscore_score_mean:past{job=~".*spanscore.*"} ^ 2, 0)
      - record: score:spanscore_score_mean:drop
        expr: |
          score:spanscore_score_mean:past{job=~".*spanscore.*"}
          - score:spanscore_score_mean:recent{job=~".*spanscore.*"}

      - alert: SpanscoreScoreDropped
        expr: |
          score:spanscore_score_mean:drop{job=~".*spanscore.*"}
            > abs(score:spanscore_score_mean:past{job=~".*spanscore.*"}) * 0.1 # scoreDrop
          and score:spanscore_score_mean:drop{job=~".*spanscore.*"} > 3 * sqrt(
            score:spanscore_score_variance:past{job=~".*spanscore.*"} * (
              1 / score:spanscore_score_count:recent{job=~".*spanscore.*"}
              + 1 / score:spanscore_score_count:past{job=~".*spanscore.*"}))
          and score:spanscore_score_count:recent{job=~".*spanscore.*"} >= 100 # minScores
          and score:spanscore_score_count:past{job=~".*spanscore.*"} >= 100 # minScores
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The last hour's mean of {{ $labels.name }} in task {{ $labels.task }} is
            {{ $value | printf "%.2g" }} below the day's before it.
          description: Compare the groups on the dashboard, and read the low scores on the status page.

      # Counters outlive a task's removal, so it must still be in the plan.
      - alert: SpanscoreTaskSilent
        expr: |
          sum by (namespace, job, task, evaluator) (increase(spanscore_scored_total{job=~".*spanscore.*"}[1h])) == 0
          and sum by (namespace, job, task, evaluator) (
            increase(spanscore_scored_total{job=~".*spanscore.*"}[1d] offset 1h)) >= 100 # minScores
          and on (namespace, job, task, evaluator) spanscore_evaluator_info{job=~".*spanscore.*"}
          and on (namespace, job, task) spanscore_task_sample_ratio{job=~".*spanscore.*"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.evaluator }} in task {{ $labels.task }} has scored nothing for an hour."
          description: The dashboard's funnel shows whether spans stopped coming or stopped matching.

      # One replica's partitions may hold no match while another's do.
      - alert: SpanscoreScoringNothing
        expr: |
          max by (namespace, job, task, evaluator) (spanscore_scoring_nothing{job=~".*spanscore.*"}) == 1
          unless sum by (namespace, job, task, evaluator) (
            increase(spanscore_scored_total{job=~".*spanscore.*"}[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.evaluator }} in task {{ $labels.task }} sees traffic and scores none of it."
          description: Run `spanscore preview` to see why spans are skipped.

      - alert: SpanscoreEvaluatorErrors
        expr: |
          (sum by (namespace, job, task, evaluator) (increase(spanscore_failed_total{job=~".*spanscore.*"}[15m])) >= 5)
          / sum by (namespace, job, task, evaluator) (
            increase(spanscore_failed_total{job=~".*spanscore.*"}[15m])
            + increase(spanscore_scored_total{job=~".*spanscore.*"}[15m])
          ) > 0.05 # errorRatio
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.evaluator }} in task {{ $labels.task }} fails on {{ $value | humanizePercentage }} of its calls.
          description: The status page has the latest errors with their variables.

  - name: spanscore.health
    rules:
      - alert: SpanscoreDown
        expr: |
          max by (namespace, job) (up{job=~".*spanscore.*"}) == 0 or absent(up{job=~".*spanscore.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus reaches no replica of spanscore.
          description: Read the pods' logs. Spans wait in Kafka until retention deletes them.

      - alert: SpanscoreKafkaUnusable
        expr: |
          min by (namespace, job, stage) (spanscore_kafka_up{job=~".*spanscore.*"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot use Kafka for stage {{ $labels.stage }}.
          description: Its log and /readyz name the cause.

      # A rebalance blanks a partition's lag for a moment, and may show it on two replicas.
      - alert: SpanscoreLagging
        expr: |
          sum by (namespace, job, stage) (
            max by (namespace, job, stage, topic, partition) (
              max_over_time(spanscore_lag_records{job=~".*spanscore.*"}[2m]))
          ) > 10000 # lagRecords
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Stage {{ $labels.stage }} is {{ $value | humanize }} records behind.
          description: Look for a failing sink or a slow evaluator. Otherwise add replicas, or sample less.

      - alert: SpanscoreRecordsLost
        expr: |
          sum by (namespace, job, stage) (increase(spanscore_lost_records_total{job=~".*spanscore.*"}[15m])) > 0
          or sum by (namespace, job, stage) (
            spanscore_lost_records_total{job=~".*spanscore.*"} > 0
            unless last_over_time(spanscore_lost_records_total{job=~".*spanscore.*"}[1h] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: Retention deleted records before stage {{ $labels.stage }} read them.
          description: They cannot be scored. Cure the lag, or keep records longer.

      - alert: SpanscoreBadRecords
        expr: |
          sum by (namespace, job, reason) (increase(spanscore_bad_records_total{job=~".*spanscore.*"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Records keep being passed over as {{ $labels.reason }}.
          description: Check the producer's encoding and the size of its records.

      - alert: SpanscoreSinkFailing
        expr: |
          max by (namespace, job, sink) (spanscore_sink_failing{job=~".*spanscore.*"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests to the {{ $labels.sink }} sink fail.
          description: The log has the cause. Nothing is lost, but scoring stops for every sink until it works.

      - alert: SpanscoreSinkDroppingScores
        expr: |
          sum by (namespace, job, sink) (
            increase(spanscore_sink_rejected_total{job=~".*spanscore.*"}[10m])
            + increase(spanscore_sink_orphaned_total{job=~".*spanscore.*"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.sink }} sink keeps refusing scores, or lacks their spans.
          description: The log has the sink's answer. Mend it, and backfill the range.

      - alert: SpanscoreBudgetShort
        expr: |
          sum by (namespace, job, task, evaluator) (
            rate(spanscore_skipped_total{job=~".*spanscore.*", reason="budget"}[30m]))
          > sum by (namespace, job, task, evaluator) (rate(spanscore_scored_total{job=~".*spanscore.*"}[30m])) / 9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The budget turns away over a tenth of the work of {{ $labels.evaluator }} in task {{ $labels.task }}.
          description: Its mean leaves out the busiest times. Sample less, or raise the budget.

      - alert: SpanscoreProviderFailing
        expr: |
          max by (namespace, job, provider) (spanscore_provider_failing{job=~".*spanscore.*"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to the provider {{ $labels.provider }} fail.
          description: The log has the cause. Jobs wait for up to max_wait, and then become error results.

      - alert: SpanscoreWindowClockStalled
        expr: |
          max by (namespace, job, scope) (spanscore_window_clock_stalled_seconds{job=~".*spanscore.*"}) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No {{ $labels.scope }} can close, because a partition makes no progress.
          description: The log names the partition that is waited for. Nothing is scored on a fragment meanwhile.

      - alert: SpanscoreWindowsNearlyFull
        expr: |
          max by (namespace, job, scope) (spanscore_window_fill_ratio{job=~".*spanscore.*"}) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Open {{ $labels.scope }} windows are at {{ $value | humanizePercentage }} of their limits.
          description: At the limit the oldest are closed as incomplete. Raise the limits, or sample less.

      - alert: SpanscoreReloadFailed
        expr: |
          max by (namespace, job) (spanscore_reload_failed{job=~".*spanscore.*"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A change to the config or an evaluator was refused, and the old plan still runs.
          description: The log names the file and the line. A new pod cannot start until it is mended.

      - alert: SpanscoreRestartNeeded
        expr: |
          max by (namespace, job) (spanscore_restart_needed{job=~".*spanscore.*"}) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A changed setting takes effect only after a restart.
          description: The log names it. Run `kubectl rollout restart`.
