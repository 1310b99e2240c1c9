"""Making the planner's snapshot from the settings, the ledger and the queue."""
