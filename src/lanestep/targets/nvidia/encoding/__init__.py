"""Between SASS text and 128-bit words."""
