"""What crosses the link, and how."""
