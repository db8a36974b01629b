"""Chains that an actor proposes."""
