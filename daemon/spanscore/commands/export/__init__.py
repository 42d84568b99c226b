"""`spanscore export`: writes the worst cases, or a random sample, as a dataset."""
