"""Where scores go: one module per destination."""
