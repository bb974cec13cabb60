"""Exercises in native assembly, their checker, and a learner's progress."""
