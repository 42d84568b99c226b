title: Judges
panels:
  - title: Budget used today
    about: Claimed by all replicas since midnight UTC. Empty for a judge without a limit.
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

  - title: Cost over the range
    about: For judges with a `price`, in its currency.
    kind: stat
    width: 24
    height: 4
    queries:
      "{{evaluator}}": sum by (evaluator) (increase(spanscore_judge_cost_total{@release}[$__range]))
