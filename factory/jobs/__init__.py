"""What the factory changes in the queue."""
