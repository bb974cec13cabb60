"""The emulator that all targets share: threaded code from traces, a scheduler for waves, and checked memory."""
