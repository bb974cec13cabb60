"""The library's entry points, which pick a vendor for the user."""
