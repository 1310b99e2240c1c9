"""HTCondor itself: its runtime, configuration, daemons, tools and records."""
