"""Where groups live, and how they share a server."""
