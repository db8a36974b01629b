"""Tasks, their simulators and reference scores, and data collection. Nothing here imports torch."""
