"""The vendor-neutral part of assembly source: expressions, macros, kernel signatures, default launches."""
