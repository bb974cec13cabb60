"""Development tools. The package never imports them."""
