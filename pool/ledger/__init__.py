"""The database. `store.Ledger` opens it."""
