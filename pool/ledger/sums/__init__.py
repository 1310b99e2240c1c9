"""What the ledger adds up over time: core-seconds, counts of jobs, and past usage."""
