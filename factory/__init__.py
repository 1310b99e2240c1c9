"""The daemon that sends pilots: planner, site adapters and the pilots' gateway."""
