"""The stages: the only place that joins data, training and generation."""
