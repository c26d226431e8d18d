"""The fleet page and the metrics."""
