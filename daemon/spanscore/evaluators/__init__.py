"""Runs evaluators, away from the daemon."""
