"""Hosting many groups on one server: their streams, their state and their turns to learn."""
