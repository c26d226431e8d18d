"""Killing and cutting real processes."""
