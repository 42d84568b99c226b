"""Pure decisions: what is sampled, what matches, and what each evaluator is given."""
