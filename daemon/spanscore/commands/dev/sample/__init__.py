"""The demo's config, evaluators and app."""
