"""What SPIR-V and ARB assembly share: neither is a machine, so here is a simple one to run them on."""
