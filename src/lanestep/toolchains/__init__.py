"""Finding and calling outside programs."""
