- name: one judge runs short of budget, and another nearly never does
  at: 60m
  series:
    spanscore_skipped_total{task="t", evaluator="short", reason="budget"}: 0+50x12
    spanscore_scored_total{task="t", evaluator="short"}: 0+50x12
    spanscore_skipped_total{task="t", evaluator="enough", reason="budget"}: 0+1x12
    spanscore_skipped_total{task="t", evaluator="enough", reason="not_sampled"}: 0+900x12
    spanscore_scored_total{task="t", evaluator="enough"}: 0+50x12
  firing:
    - SpanscoreBudgetShort{task="t", evaluator="short"}

- name: a provider that keeps failing, and one that stumbles
  at: 30m
  series:
    spanscore_provider_failing{provider="down"}: 1x6
    spanscore_provider_failing{provider="flaky"}: 0 1 0 1 0 0 1
  firing:
    - SpanscoreProviderFailing{provider="down"}

- name: one replica's trace clock stalls, while sessions are only slow
  at: 30m
  series:
    spanscore_window_clock_stalled_seconds{pod="a", scope="trace"}: 0+300x6
    spanscore_window_clock_stalled_seconds{pod="b", scope="trace"}: 1x6
    spanscore_window_clock_stalled_seconds{scope="session"}: 20x6
    spanscore_window_fill_ratio{scope="session"}: 0.95x6
    spanscore_window_fill_ratio{scope="trace"}: 0.5x6
  firing:
    - SpanscoreWindowClockStalled{scope="trace"}
    - SpanscoreWindowsNearlyFull{scope="session"}

- name: one student has drifted, and another stopped only briefly
  at: 30m
  series:
    spanscore_student_stopped{evaluator="drifted"}: 0 1x5
    spanscore_student_stopped{evaluator="unlucky"}: 0 0 1 0 0 0 1
  firing:
    - SpanscoreStudentStopped{evaluator="drifted"}

- name: work outlives its root in one release, and the other has a rare late span and many resent ones
  at: 30m
  series:
    spanscore_window_items_ignored_total{scope="trace", reason="late"}: 0x4 50 50
    spanscore_windows_closed_total{scope="trace"}: 0+100x6
    spanscore_window_items_ignored_total{job="spanscore-b", scope="trace", reason="late"}: 0+5x6
    spanscore_window_items_ignored_total{job="spanscore-b", scope="trace", reason="repeated"}: 0+500x6
    spanscore_windows_closed_total{job="spanscore-b", scope="trace"}: 0+5000x6
  firing:
    - SpanscoreLateSpans{scope="trace"}
