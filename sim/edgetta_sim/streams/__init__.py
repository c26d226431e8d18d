"""Making the frames of a scenario."""
