"""What runs inside the jail. Imports nothing from the daemon."""
