"""Many devices against a running server."""
