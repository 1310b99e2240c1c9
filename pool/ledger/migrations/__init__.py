"""The steps from each version of the ledger to the next."""
