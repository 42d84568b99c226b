- name: one release fails its scrapes, and the other is gone
  at: 30m
  series:
    up{}: 1 0x5
    up{job="spanscore-b"}: 1 stale
  firing:
    - SpanscoreDown{}
    - SpanscoreDown{job="spanscore-b"}

- name: one replica of two is down
  at: 30m
  series:
    up{pod="b"}: 0x6
  firing: []

- name: troubles on some replicas, each raised once
  at: 30m
  series:
    spanscore_kafka_up{pod="a", stage="spans"}: 1x6
    spanscore_kafka_up{pod="b", stage="spans"}: 0x6
    spanscore_sink_failing{pod="a", sink="otlp"}: 1x6
    spanscore_sink_failing{pod="b", sink="otlp"}: 1x6
    spanscore_sink_failing{pod="a", sink="kafka"}: 0x6
    spanscore_reload_failed{pod="a"}: 1x6
    spanscore_reload_failed{pod="b"}: 0x6
    spanscore_reload_failed{job="spanscore-b"}: 0x6
    spanscore_restart_needed{job="spanscore-b"}: 2x6
  firing:
    - SpanscoreKafkaUnusable{stage="spans"}
    - SpanscoreSinkFailing{sink="otlp"}
    - SpanscoreReloadFailed{}
    - SpanscoreRestartNeeded{job="spanscore-b"}

- name: troubles that pass
  at: 30m
  series:
    spanscore_kafka_up{stage="spans"}: 1x5 0
    spanscore_sink_failing{sink="otlp"}: 0 1 0 1 0 0 1
    spanscore_task_lag_seconds{task="t"}: 0x4 400 200
    spanscore_sink_rejected_total{sink="otlp"}: 0x5 1
    spanscore_sink_orphaned_total{sink="otlp"}: 0x6
    spanscore_sink_delivered_total{sink="otlp"}: 0+10x6
    spanscore_bad_records_total{reason="too_large"}: 0x3 1x2
  firing: []

- name: one replica's task and one sink stalled ten minutes ago, while Phoenix and Slack wait as they should
  at: 30m
  series:
    spanscore_task_lag_seconds{pod="a", task="stalled"}: 1x3 1+300x2
    spanscore_task_lag_seconds{pod="b", task="stalled"}: 1x6
    spanscore_task_lag_seconds{task="healthy"}: 1x6
    spanscore_sink_lag_seconds{sink="otlp"}: 1x3 1+300x2
    spanscore_sink_lag_seconds{sink="phoenix"}: 135x6
    spanscore_sink_lag_seconds{sink="webhook"}: 60x6
  firing:
    - SpanscoreLagging{task="stalled"}
    - SpanscoreSinkLagging{sink="otlp"}

- name: one release shares its group for good, and the other through a rolling update of 25 minutes
  at: 40m
  series:
    spanscore_group_conflict{}: 1x8
    spanscore_group_conflict{job="spanscore-b", pod="old"}: 0x2 1x5
    spanscore_group_conflict{job="spanscore-b", pod="new"}: _x3 1x5
  firing:
    - SpanscoreGroupConflict{}

- name: internal topics that are lost, stuck or short of replicas
  at: 1h
  series:
    spanscore_internal_topic_losses_total{topic="now"}: 0x11 1
    spanscore_internal_topic_losses_total{topic="at start"}: _x11 1 1
    spanscore_internal_topic_losses_total{topic="long ago"}: 0 1x11
    spanscore_internal_topic_stuck{topic="stuck"}: 0x10 1 1
    spanscore_internal_topic_stuck{topic="electing a leader"}: 0x11 1
    spanscore_internal_topic_lacks_replicas{topic="single"}: 1x12
  firing:
    - SpanscoreInternalTopicLost{topic="now"}
    - SpanscoreInternalTopicLost{topic="at start"}
    - SpanscoreInternalTopicStuck{topic="stuck"}
    - SpanscoreInternalTopicLacksReplicas{topic="single"}

- name: records are lost just now, before a replica's first scrape, and long ago
  at: 1h
  series:
    spanscore_lost_records_total{stage="now"}: 0x11 40
    spanscore_lost_records_total{stage="at start"}: _x11 40 40
    spanscore_lost_records_total{stage="long ago"}: 0 40x11
  firing:
    - SpanscoreRecordsLost{stage="now"}
    - SpanscoreRecordsLost{stage="at start"}

- name: records and scores keep being passed over
  at: 30m
  series:
    spanscore_bad_records_total{reason="too_large"}: 0+3x6
    spanscore_sink_rejected_total{sink="phoenix"}: 0x6
    spanscore_sink_orphaned_total{sink="phoenix"}: 0+1x6
    spanscore_sink_rejected_total{sink="otlp"}: 0x5 300
    spanscore_sink_orphaned_total{sink="otlp"}: 0x6
    spanscore_sink_delivered_total{sink="otlp"}: 0+1000x6
  firing:
    - SpanscoreBadRecords{reason="too_large"}
    - SpanscoreSinkDroppingScores{sink="phoenix"}
    - SpanscoreSinkDroppingScores{sink="otlp"}
