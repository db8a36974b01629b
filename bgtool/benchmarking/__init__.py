"""`bench`: kernels and stages against their baselines."""
