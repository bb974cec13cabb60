"""What the control codes must ensure: filling them in safely, and finding those that are too weak."""
