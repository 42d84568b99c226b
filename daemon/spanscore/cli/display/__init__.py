"""What `eval`, `preview` and `backfill` show in a terminal."""
