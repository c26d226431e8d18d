"""Experiments, their scores and their reports."""
