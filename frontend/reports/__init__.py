"""Reports of core-hours."""
