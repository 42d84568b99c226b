"""OTLP decoding, the span view and the instrumentation conventions."""
