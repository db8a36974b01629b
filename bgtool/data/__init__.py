"""Read, check, split, window and write datasets. Nothing here imports torch."""
