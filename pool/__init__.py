"""Settings, the ledger, and HTCondor: runtime, configuration, daemons, tokens and queries."""
