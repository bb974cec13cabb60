"""The workbench in a browser: a server on loopback, and the processes that do its work."""
