"""Summaries, comparisons and gates over scores."""
