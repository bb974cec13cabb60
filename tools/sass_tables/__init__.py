"""Derive the SASS encoding tables from what nvdisasm prints. docs/sass-tables.md explains the method."""
