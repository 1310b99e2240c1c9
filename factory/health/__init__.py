"""Bad nodes, bad sites, and a pool that makes no progress."""
