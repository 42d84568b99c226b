"""Puts spans together into traces, and traces into sessions. Every decision is handed the time."""
