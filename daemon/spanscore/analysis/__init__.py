"""Estimates, comparisons and gates over scores. Nothing here reads a user's file or the network."""
