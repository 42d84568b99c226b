title: Judges
panels:
  - title: Budget used today
    about: Reserved by all replicas since midnight UTC. Empty for a judge without a limit.
    unit: percentunit
    queries:
      "{{evaluator}}: {{unit}}": >-
        max by (evaluator, unit) (spanscore_judge_budget_used{@release})
        / (min by (evaluator, unit) (spanscore_judge_budget_limit{@release}) > 0)

  - title: Judge calls
    about: Every attempt counts against the budget.
    unit: ops
    queries:
      "{{evaluator}}: {{outcome}}": sum by (evaluator, outcome) (rate(spanscore_judge_calls_total{@release}[$__rate_interval]))

  - title: Tokens a minute
    about: As the providers report them.
    queries:
      "{{evaluator}}: {{direction}}": >-
        60 * sum by (evaluator, direction) (rate(spanscore_judge_tokens_total{@release}[$__rate_interval]))

  - title: Sample kept by the budget
    about: A budget that is short thins the sample at random, and the means make up for it.
    unit: percentunit
    queries:
      "{{evaluator}}": avg by (evaluator) (spanscore_judge_kept_ratio{@release})

  - title: Answered by students
    about: The share of a judge's cases that cost no call.
    unit: percentunit
    queries:
      "{{evaluator}}": >-
        sum by (evaluator) (rate(spanscore_student_answers_total{@release}[$__rate_interval]))
        / (sum by (evaluator) (rate(spanscore_student_answers_total{@release}[$__rate_interval]))
          + sum by (evaluator) (rate(spanscore_judge_calls_total{@release, outcome="answered"}[$__rate_interval])) > 0)

  - title: Students' agreement
    about: With the model, in the last hour's audits. A student that falls clearly below what its file states stops.
    unit: percentunit
    queries:
      "{{evaluator}}": >-
        sum by (evaluator) (increase(spanscore_student_audits_total{@release, outcome="agreed"}[1h]))
        / (sum by (evaluator) (increase(spanscore_student_audits_total{@release}[1h])) > 0)
      "{{evaluator}}: stated": max by (evaluator) (spanscore_student_stated_agreement_ratio{@release})

  - title: Cost over the range
    about: For judges with a `price`, in its currency.
    kind: stat
    width: 12
    height: 4
    queries:
      "{{evaluator}}": sum by (evaluator) (increase(spanscore_judge_cost_total{@release}[$__range]))

  - title: Unjudged for want of budget
    about: The share of the range's work that a budget turned away.
    kind: stat
    unit: percentunit
    width: 12
    height: 4
    queries:
      "{{task}} / {{evaluator}}": >-
        (sum by (task, evaluator) (increase(spanscore_skipped_total{@bindings, reason="budget"}[$__range])) > 0)
        / (sum by (task, evaluator) (increase(spanscore_skipped_total{@bindings, reason="budget"}[$__range]))
          + sum by (task, evaluator) (increase(spanscore_scored_total{@bindings}[$__range])))
