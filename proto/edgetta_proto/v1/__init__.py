"""Version 1 of the protocol. Regenerate with `make proto`."""
