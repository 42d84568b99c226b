"""The same evaluators on stored data: files, datasets and past ranges of the topics.

Each command has a module that runs it: `evaluation` (which `api` wraps), `backfill` and `previewing`. All
take their plan from `choice`, read through `inputs` or `history`, and select with `spanscore.replay`.
The first two then score through `pipeline`, and sum up in `tally`.
"""
