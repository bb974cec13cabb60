"""Reading and writing cubins, NVIDIA's ELF code objects."""
