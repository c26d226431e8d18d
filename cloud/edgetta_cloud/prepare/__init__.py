"""Turning a model into a bundle."""
