"""What each instruction does, costs and looks like, on any target."""
