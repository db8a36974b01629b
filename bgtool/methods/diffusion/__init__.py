"""Chains that the denoiser proposes."""
