"""Ways to answer a stream: central, on a virtual clock, or by real processes."""
