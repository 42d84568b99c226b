"""The same evaluators on stored data: files, datasets and past ranges of the topics."""
