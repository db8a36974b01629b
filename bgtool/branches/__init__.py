"""Sampling, filtering and chaining of branches."""
