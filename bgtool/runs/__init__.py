"""Result folders, checkpoints and stored formats."""
