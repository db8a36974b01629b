"""Plain torch modules: the one definition of each network."""
