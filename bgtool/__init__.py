"""Expand offline RL datasets with diffusion-generated branches."""

__version__ = "0.1.0"
