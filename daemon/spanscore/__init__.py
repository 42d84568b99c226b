"""Scores live LLM traffic."""
