"""A pilot from its row in the ledger to its end, and the threads that deal with sites."""
