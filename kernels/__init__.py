"""Triton kernels, installed as `bgtool.kernels`."""
