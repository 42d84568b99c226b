"""The language policy. It gives early, clear errors; the jail is the boundary."""
