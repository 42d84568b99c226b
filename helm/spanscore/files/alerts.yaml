# Prometheus can load this file as it is. The chart narrows the job matcher to its own release, and
# replaces each number that a comment names with the value in prometheusRule.thresholds.
groups:
  - name: spanscore.quality
    interval: 1m
    rules:
      # Weighted sums for each group and measure. The measure `bad` counts 1 for a bad result and 0 for any other.
      - record: group:spanscore_sums:increase
        labels: {period: 1h, sum: weight}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_weight_total{job=~".*spanscore.*"}[1h]))
      - record: group:spanscore_sums:increase
        labels: {period: 1h, sum: squared_weight}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_squared_weight_total{job=~".*spanscore.*"}[1h]))
      - record: group:spanscore_sums:increase
        labels: {period: 1h, sum: total}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_weighted_positive_total{job=~".*spanscore.*"}[1h])
            - increase(spanscore_weighted_negative_total{job=~".*spanscore.*"}[1h]))
      - record: group:spanscore_sums:increase
        labels: {period: 6h, sum: weight}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_weight_total{job=~".*spanscore.*"}[6h]))
      - record: group:spanscore_sums:increase
        labels: {period: 6h, sum: squared_weight}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_squared_weight_total{job=~".*spanscore.*"}[6h]))
      - record: group:spanscore_sums:increase
        labels: {period: 6h, sum: total}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_weighted_positive_total{job=~".*spanscore.*"}[6h])
            - increase(spanscore_weighted_negative_total{job=~".*spanscore.*"}[6h]))
      - record: group:spanscore_sums:increase
        labels: {period: 1d, sum: weight}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_weight_total{job=~".*spanscore.*"}[1d]))
      - record: group:spanscore_sums:increase
        labels: {period: 1d, sum: squared_weight}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_squared_weight_total{job=~".*spanscore.*"}[1d]))
      - record: group:spanscore_sums:increase
        labels: {period: 1d, sum: total}
        expr: |
          sum by (namespace, job, task, evaluator, name, measure, group) (
            increase(spanscore_weighted_positive_total{job=~".*spanscore.*"}[1d])
            - increase(spanscore_weighted_negative_total{job=~".*spanscore.*"}[1d]))

      # A comparison has two sides: a group and the other groups or, with no group, a period and the rest of the day.
      - record: side:spanscore_sums:increase
        labels: {side: part}
        expr: |
          group:spanscore_sums:increase{job=~".*spanscore.*", group!=""}
          or sum without (group) (group:spanscore_sums:increase{job=~".*spanscore.*", period!="1d"})
      - record: side:spanscore_sums:increase
        labels: {side: rest}
        expr: |
          sum without (group) (group:spanscore_sums:increase{job=~".*spanscore.*"})
            - ignoring (group, side) group_right () side:spanscore_sums:increase{job=~".*spanscore.*", side="part", group!=""}
          or sum without (group) (group:spanscore_sums:increase{job=~".*spanscore.*", period="1d"})
            - ignoring (period, side) group_right () side:spanscore_sums:increase{job=~".*spanscore.*", side="part", group=""}
      - record: side:spanscore_mean:weighted
        expr: |
          side:spanscore_sums:increase{job=~".*spanscore.*", sum="total"}
          / ignoring (sum) (side:spanscore_sums:increase{job=~".*spanscore.*", sum="weight"} > 0)
      # How many scores of equal weight would tell as much.
      - record: side:spanscore_count:effective
        expr: |
          side:spanscore_sums:increase{job=~".*spanscore.*", sum="weight"} ^ 2
          / ignoring (sum) (side:spanscore_sums:increase{job=~".*spanscore.*", sum="squared_weight"} > 0)

      # Each replica sees only its share of a session, and so its share of the covariance.
      - record: group:spanscore_variance:clustered
        labels: {period: 1h}
        expr: |
          avg by (namespace, job, task, evaluator, name, measure, group) (spanscore_variance{job=~".*spanscore.*"})
          + clamp_min(sum by (namespace, job, task, evaluator, name, measure, group) (spanscore_covariance{job=~".*spanscore.*"}), 0)
      - record: group:spanscore_variance:clustered
        labels: {period: 6h}
        expr: avg_over_time(group:spanscore_variance:clustered{job=~".*spanscore.*", period="1h"}[6h])
      - record: group:spanscore_variance:clustered
        labels: {period: 1d}
        expr: avg_over_time(group:spanscore_variance:clustered{job=~".*spanscore.*", period="1h"}[1d])
      # The highest of any period, the group's own or all groups'.
      - record: group:spanscore_variance:highest
        expr: |
          max without (period) (
            clamp_min(
              group:spanscore_variance:clustered{job=~".*spanscore.*"}
              - ignoring (group) group_left () group:spanscore_variance:clustered{job=~".*spanscore.*", group=""}, 0)
            + ignoring (group) group_left () group:spanscore_variance:clustered{job=~".*spanscore.*", group=""})

      - record: comparison:spanscore_mean:worsening
        expr: |
          (side:spanscore_mean:weighted{job=~".*spanscore.*", side="rest"}
            - ignoring (side) side:spanscore_mean:weighted{job=~".*spanscore.*", side="part"})
          * on (namespace, job, task, evaluator, measure) group_left ()
            max by (namespace, job, task, evaluator, measure) (spanscore_better{job=~".*spanscore.*"})
      - record: comparison:spanscore_mean:standard_error
        expr: |
          sqrt(sum without (side) (1 / side:spanscore_count:effective{job=~".*spanscore.*"})
            * ignoring (period) group_left () group:spanscore_variance:highest{job=~".*spanscore.*"})
      # Chance gets fewer tries at a score's last 6 hours, so those need less evidence.
      - record: comparison:spanscore_mean:clear_worsening
        expr: |
          comparison:spanscore_mean:worsening{job=~".*spanscore.*"} > (
            3.5 * comparison:spanscore_mean:standard_error{job=~".*spanscore.*", period="6h", group=""}
            or 4 * comparison:spanscore_mean:standard_error{job=~".*spanscore.*"})
          and comparison:spanscore_mean:worsening{job=~".*spanscore.*"}
            > ignoring (side) abs(side:spanscore_mean:weighted{job=~".*spanscore.*", side="rest"}) * 0.04 # scoreDrop
          and comparison:spanscore_mean:worsening{job=~".*spanscore.*"} > ignoring (group, period) group_left () sqrt(
            avg by (namespace, job, task, evaluator, name, measure) (
              avg_over_time(spanscore_variance{job=~".*spanscore.*", group=""}[1d]))) / 10
          and ignoring (side) side:spanscore_count:effective{job=~".*spanscore.*", side="part"} >= 100 # minScores
          and ignoring (side) side:spanscore_count:effective{job=~".*spanscore.*", side="rest"} >= 100 # minScores

      - alert: SpanscoreScoreDropped
        expr: |
          max without (measure, period) (comparison:spanscore_mean:clear_worsening{job=~".*spanscore.*", group=""})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} in task {{ $labels.task }} is clearly worse than earlier in the day."
          description: Compare the groups on the dashboard, read the bad results on the status page, and check whether the evaluator changed.

      - alert: SpanscoreGroupWorse
        expr: |
          max without (measure, period) (comparison:spanscore_mean:clear_worsening{job=~".*spanscore.*", group!=""})
          and ignoring (measure, period, sum) group:spanscore_sums:increase{job=~".*spanscore.*", period="1h", sum="weight"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} in task {{ $labels.task }} is clearly worse for {{ $labels.group }} than for the rest."
          description: Run `spanscore report --baseline GROUP` for the size of the difference, and `spanscore export` for the cases.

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
          description: The status page has the cause.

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

      # A restart blanks the lag for a moment.
      - alert: SpanscoreLagging
        expr: |
          max by (namespace, job, task) (
            max_over_time(spanscore_task_lag_seconds{job=~".*spanscore.*"}[2m])) > 300 # lagSeconds
        for: 4m
        labels: {severity: warning}
        annotations:
          summary: Task {{ $labels.task }} is {{ $value | humanizeDuration }} behind.
          description: The dashboard shows which stage waits. Add replicas, sample less, or raise a provider's limits.

      - alert: SpanscoreSinkLagging
        expr: |
          max by (namespace, job, sink) (
            max_over_time(spanscore_sink_lag_seconds{job=~".*spanscore.*"}[2m])) > 300 # lagSeconds
        for: 4m
        labels: {severity: warning}
        annotations:
          summary: Scores have waited {{ $value | humanizeDuration }} for the {{ $labels.sink }} sink.
          description: They wait in its overflow topic until retention deletes them. The log has the cause.

      # A rolling update looks the same for as long as it lasts.
      - alert: SpanscoreGroupConflict
        expr: |
          max by (namespace, job) (max_over_time(spanscore_group_conflict{job=~".*spanscore.*"}[2m])) == 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: Members of the consumer group run different tasks, so each task gets only part of the traffic.
          description: Give each deployment its own kafka.group, or finish the rolling update.

      - alert: SpanscoreInternalTopicLost
        expr: |
          sum by (namespace, job, topic) (increase(spanscore_internal_topic_losses_total{job=~".*spanscore.*"}[15m])) > 0
          or sum by (namespace, job, topic) (
            spanscore_internal_topic_losses_total{job=~".*spanscore.*"} > 0
            unless last_over_time(spanscore_internal_topic_losses_total{job=~".*spanscore.*"}[1h] offset 15m))
        labels: {severity: critical}
        annotations:
          summary: The internal topic {{ $labels.topic }} was deleted, emptied or damaged.
          description: The work that it held is gone. Run `spanscore backfill` over that time.

      - alert: SpanscoreInternalTopicStuck
        expr: |
          max by (namespace, job, topic) (spanscore_internal_topic_stuck{job=~".*spanscore.*"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The internal topic {{ $labels.topic }} takes no writes.
          description: Look for a lost broker, or for fewer replicas in sync than min.insync.replicas.

      - alert: SpanscoreInternalTopicLacksReplicas
        expr: |
          max by (namespace, job, topic) (spanscore_internal_topic_lacks_replicas{job=~".*spanscore.*"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The internal topic {{ $labels.topic }} has too few replicas, so a lost broker can lose work.
          description: Add replicas with kafka-reassign-partitions.sh.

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
          description: The log names each. Check the producer's encoding and kafka.max_record_size. kafka.dead_letter_topic keeps them.

      - alert: SpanscoreSinkFailing
        expr: |
          max by (namespace, job, sink) (spanscore_sink_failing{job=~".*spanscore.*"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests to the {{ $labels.sink }} sink fail.
          description: The log has the cause. Its scores wait in its overflow topic, and other sinks go on.

      - record: sink:spanscore_dropped:increase10m
        expr: |
          sum by (namespace, job, sink) (
            increase(spanscore_sink_rejected_total{job=~".*spanscore.*"}[10m])
            + increase(spanscore_sink_orphaned_total{job=~".*spanscore.*"}[10m]))

      # A burst, or a trickle that lasts.
      - alert: SpanscoreSinkDroppingScores
        expr: |
          sink:spanscore_dropped:increase10m{job=~".*spanscore.*"} > clamp_min(sum by (namespace, job, sink) (
            increase(spanscore_sink_delivered_total{job=~".*spanscore.*"}[10m])) / 100, 5)
          or min_over_time(sink:spanscore_dropped:increase10m{job=~".*spanscore.*"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.sink }} sink rejects scores, or lacks their spans.
          description: The log has the sink's answer. Mend the cause, and run `spanscore backfill` over that time.

      - alert: SpanscoreBudgetShort
        expr: |
          sum by (namespace, job, task, evaluator) (
            rate(spanscore_skipped_total{job=~".*spanscore.*", reason="budget"}[30m]))
          > sum by (namespace, job, task, evaluator) (rate(spanscore_scored_total{job=~".*spanscore.*"}[30m])) / 9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The budget turns away over a tenth of the work of {{ $labels.evaluator }} in task {{ $labels.task }}.
          description: Its mean is less certain, and with `pace` off it lacks the day's end. Sample less, or raise the budget.

      - alert: SpanscoreProviderFailing
        expr: |
          max by (namespace, job, provider) (spanscore_provider_failing{job=~".*spanscore.*"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to the provider {{ $labels.provider }} fail.
          description: The log has the cause. Jobs wait for up to max_wait, and then become error results.

      - alert: SpanscoreStudentStopped
        expr: |
          max by (namespace, job, evaluator) (spanscore_student_stopped{job=~".*spanscore.*"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The student of {{ $labels.evaluator }} agrees too seldom with the model, and has stopped answering.
          description: Every case now costs a call. Export recent cases, and run `spanscore distill` again.

      - alert: SpanscoreLateSpans
        expr: |
          sum by (namespace, job, scope) (
            increase(spanscore_window_items_ignored_total{job=~".*spanscore.*", reason="late"}[30m]))
          > clamp_min(sum by (namespace, job, scope) (
            increase(spanscore_windows_closed_total{job=~".*spanscore.*"}[30m])) / 100, 5)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Spans arrive after their {{ $labels.scope }} was scored without them.
          description: Raise windows.trace_quiet above the time for which work goes on after a trace's root ends.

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
