"""One training loop, and one loss for each model."""
