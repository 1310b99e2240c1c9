"""Recording usage, and steering the negotiator by it."""
