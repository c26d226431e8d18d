"""The device's end of the link to the server."""
