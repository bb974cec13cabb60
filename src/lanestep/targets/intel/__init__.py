"""Intel's Gen and Xe."""
