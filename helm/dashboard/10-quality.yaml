title: Quality
panels:
  - title: Mean score over the range
    about: Each score weighs the inverse of its sample rate. What only `always` lets in is left out.
    kind: stat
    width: 12
    height: 4
    queries:
      "{{task}} / {{name}}": mean(task, name; @scores; $__range)

  - title: Bad results over the range
    about: Those labelled `fail`, or beyond the evaluator's `threshold`.
    kind: stat
    unit: percentunit
    width: 12
    height: 4
    queries:
      "{{task}} / {{name}}": mean(task, name; @bad; $__range)

  - title: Mean score
    about: A gap is a time with no scores.
    queries:
      "{{task}} / {{name}}": mean(task, name; @scores; $__rate_interval)

  - title: Bad results
    about: Their share of all results.
    unit: percentunit
    queries:
      "{{task}} / {{name}}": mean(task, name; @bad; $__rate_interval)

  - title: Label shares
    about: Each label's share of a score's labelled results. Undeclared labels count as `other`.
    unit: percentunit
    queries:
      "{{task}} / {{name}}: {{label}}": >-
        sum by (task, name, label) (rate(spanscore_weighted_labels_total{@bindings}[$__rate_interval]))
        / ignoring (label) group_left ()
        (sum by (task, name) (rate(spanscore_weighted_labels_total{@bindings}[$__rate_interval])) > 0)

  - title: Hourly mean with its 95% interval
    about: For each group of a task with `group_by`. A session counts as one. Choose one task to read it clearly.
    width: 24
    queries:
      "{{task}} / {{name}} {{group}}": mean(task, name, group; @scores; 1h)
      "{{task}} / {{name}} {{group}} (low)": mean(task, name, group; @scores; 1h) - margin(task, name, group; @scores; 1h)
      "{{task}} / {{name}} {{group}} (high)": mean(task, name, group; @scores; 1h) + margin(task, name, group; @scores; 1h)
    dashed: .*\((low|high)\)

  - title: Mean score by group
    about: For tasks with `group_by`. Compares a model or a release with the one before.
    width: 12
    queries:
      "{{task}} / {{name}}: {{group}}": mean(task, name, group; @scores, group!=""; $__rate_interval)

  - title: Scores a minute
    about: How many scores stand behind each mean.
    width: 12
    queries:
      "{{task}} / {{name}} {{group}} ({{sample}})": >-
        60 * sum by (task, name, group, sample) (rate(spanscore_score_count{@bindings}[$__rate_interval]))
