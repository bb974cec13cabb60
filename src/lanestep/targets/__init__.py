"""One package for each vendor."""
