"""Following and changing jobs that have been submitted."""
