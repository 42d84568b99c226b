title: Traces and sessions
panels:
  - title: Open windows
    about: Traces and sessions that are waiting for their end.
    width: 6
    queries:
      "{{scope}}": sum by (scope) (spanscore_windows_open{@release})

  - title: Windows closed
    about: By what ended them. A trace that `max_age` or `evicted` closed is incomplete.
    unit: ops
    width: 6
    queries:
      "{{scope}}: {{closed_by}}": sum by (scope, closed_by) (rate(spanscore_windows_closed_total{@release}[$__rate_interval]))

  - title: Late spans
    about: They came after their trace or session was scored.
    unit: ops
    width: 6
    queries:
      "{{scope}}": sum by (scope) (rate(spanscore_window_items_ignored_total{@release, reason="late"}[$__rate_interval]))

  - title: Window clock
    about: Windows close by the slowest partition's time. While it is stalled, none does.
    unit: s
    width: 6
    queries:
      "{{scope}}: behind": max by (scope) (spanscore_window_clock_lag_seconds{@release})
      "{{scope}}: stalled for": max by (scope) (spanscore_window_clock_stalled_seconds{@release})
