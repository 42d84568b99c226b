"""LLM judges: what they ask, how providers are called, and what may be spent."""
