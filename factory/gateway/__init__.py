"""What pilots and remote users call."""
