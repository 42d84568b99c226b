"""Reads stored data: OTLP files, datasets, ranges of topics and score files."""
