"""What either side keeps on disk."""
