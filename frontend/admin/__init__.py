"""What the operator does: start, stop and examine the pool."""
