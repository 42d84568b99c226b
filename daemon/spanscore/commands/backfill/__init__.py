"""`spanscore backfill`: scores a past range of the topics."""
