- name: a task stops scoring, while its namesake in another release goes on
  at: 7h30m
  series:
    spanscore_scored_total{task="t", evaluator="e"}: 0+10x72 720x20
    spanscore_evaluator_info{task="t", evaluator="e"}: 1x92
    spanscore_task_sample_ratio{task="t"}: 0.1x92
    spanscore_scored_total{job="spanscore-b", task="t", evaluator="e"}: 0+10x92
  firing:
    - SpanscoreTaskSilent{task="t", evaluator="e"}

- name: tasks that were removed, were turned off, are rare, or moved to another replica
  at: 7h30m
  series:
    spanscore_scored_total{task="removed", evaluator="e"}: 0+10x72 720x20
    spanscore_scored_total{task="off", evaluator="e"}: 0+10x72 720x20
    spanscore_evaluator_info{task="off", evaluator="e"}: 1x92
    spanscore_task_sample_ratio{task="off"}: 0.1x72 0x19
    spanscore_scored_total{task="rare", evaluator="e"}: 0x30 3x61
    spanscore_evaluator_info{task="rare", evaluator="e"}: 1x92
    spanscore_task_sample_ratio{task="rare"}: 0.1x92
    spanscore_scored_total{pod="a", task="moved", evaluator="e"}: 0+10x72 720x20
    spanscore_scored_total{pod="b", task="moved", evaluator="e"}: 0x72 10+10x19
    spanscore_evaluator_info{task="moved", evaluator="e"}: 1x92
    spanscore_task_sample_ratio{task="moved"}: 0.1x92
  firing: []

- name: one task matches on no replica, and another on just one
  at: 30m
  series:
    spanscore_scoring_nothing{pod="a", task="never", evaluator="e"}: 1x6
    spanscore_scoring_nothing{pod="idle", task="never", evaluator="e"}: 0x6
    spanscore_scored_total{pod="a", task="never", evaluator="e"}: 0x6
    spanscore_scoring_nothing{pod="a", task="elsewhere", evaluator="e"}: 1x6
    spanscore_scored_total{pod="b", task="elsewhere", evaluator="e"}: 0+10x6
  firing:
    - SpanscoreScoringNothing{task="never", evaluator="e"}

- name: evaluators that fail often, seldom, and on a handful of calls
  at: 30m
  series:
    spanscore_failed_total{pod="a", evaluator="often"}: 0+20x6
    spanscore_scored_total{pod="a", evaluator="often"}: 0+80x6
    spanscore_failed_total{pod="b", evaluator="often"}: 0+20x6
    spanscore_scored_total{pod="b", evaluator="often"}: 0x6
    spanscore_failed_total{evaluator="seldom"}: 0+20x6
    spanscore_scored_total{evaluator="seldom"}: 0+2000x6
    spanscore_failed_total{evaluator="handful"}: 0+1x6
    spanscore_scored_total{evaluator="handful"}: 0+1x6
  firing:
    - SpanscoreEvaluatorErrors{evaluator="often"}
