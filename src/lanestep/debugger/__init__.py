"""Step through a kernel on the emulator, forward and back."""
