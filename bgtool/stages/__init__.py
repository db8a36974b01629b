"""Fitting and expanding as a whole, for any command that needs them."""
