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
    spanscore_lag_records{stage="spans", partition="0"}: 0x4 90000 40000
    spanscore_bad_records_total{reason="too_large"}: 0x3 1x2
  firing: []

- name: lag adds up over replicas, and a partition counts once
  at: 30m
  series:
    spanscore_lag_records{pod="a", stage="spans", partition="0"}: 6000x6
    spanscore_lag_records{pod="b", stage="spans", partition="1"}: 6000x6
    spanscore_lag_records{job="spanscore-b", pod="a", stage="spans", partition="0"}: 6000x6
    spanscore_lag_records{job="spanscore-b", pod="b", stage="spans", partition="0"}: 6000x6
  firing:
    - SpanscoreLagging{stage="spans"}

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
    spanscore_sink_orphaned_total{sink="phoenix"}: 0+9x6
  firing:
    - SpanscoreBadRecords{reason="too_large"}
    - SpanscoreSinkDroppingScores{sink="phoenix"}
