"""The simulator: streams, scenarios, scoring, reports and load."""
