"""/metrics and /health."""
