title: Quality
panels:
  - title: Mean score over the range
    about: Of the sample alone. What only `always` lets in is left out.
    kind: stat
    width: 16
    height: 4
    queries:
      "{{task}} / {{name}}": >-
        sum by (task, name) (
          increase(spanscore_score_positive_total{@sampled}[$__range])
          - increase(spanscore_score_negative_total{@sampled}[$__range]))
        / (sum by (task, name) (increase(spanscore_score_count{@sampled}[$__range])) > 0)

  - title: Unjudged for want of budget
    about: The share of a judge's work that its budget turned away, and that its mean therefore lacks.
    kind: stat
    unit: percentunit
    width: 8
    height: 4
    queries:
      "{{task}} / {{evaluator}}": >-
        (sum by (task, evaluator) (increase(spanscore_skipped_total{@entries, reason="budget"}[$__range])) > 0)
        / (sum by (task, evaluator) (increase(spanscore_skipped_total{@entries, reason="budget"}[$__range]))
          + sum by (task, evaluator) (increase(spanscore_scored_total{@entries}[$__range])))

  - title: Mean score
    about: Of the sample alone. A gap is a time with no scores.
    width: 12
    queries:
      "{{task}} / {{name}}": >-
        sum by (task, name) (
          rate(spanscore_score_positive_total{@sampled}[$__rate_interval])
          - rate(spanscore_score_negative_total{@sampled}[$__rate_interval]))
        / (sum by (task, name) (rate(spanscore_score_count{@sampled}[$__rate_interval])) > 0)

  - title: Label shares
    about: Each label's share of a score's labelled results. Undeclared labels count as `other`.
    unit: percentunit
    width: 12
    queries:
      "{{task}} / {{name}}: {{label}}": >-
        sum by (task, name, label) (rate(spanscore_labels_total{@sampled}[$__rate_interval]))
        / ignoring (label) group_left ()
        (sum by (task, name) (rate(spanscore_labels_total{@sampled}[$__rate_interval])) > 0)

  - title: Mean score by group
    about: For tasks with `group_by`. Compares a model or a release with the one before.
    width: 12
    queries:
      "{{task}} / {{name}}: {{group}}": >-
        sum by (task, name, group) (
          rate(spanscore_score_positive_total{@sampled, group!=""}[$__rate_interval])
          - rate(spanscore_score_negative_total{@sampled, group!=""}[$__rate_interval]))
        / (sum by (task, name, group) (rate(spanscore_score_count{@sampled, group!=""}[$__rate_interval])) > 0)

  - title: Scores a minute
    about: How many scores stand behind each mean.
    width: 12
    queries:
      "{{task}} / {{name}} {{group}} ({{sample}})": >-
        60 * sum by (task, name, group, sample) (rate(spanscore_score_count{@entries}[$__rate_interval]))
