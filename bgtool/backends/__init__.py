"""Faster implementations of the torch definitions, and the choice among them."""
