"""Settings, and their compilation into an immutable plan."""
