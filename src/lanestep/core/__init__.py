"""What every target shares: errors, types, modules, kernels and launch arguments."""
