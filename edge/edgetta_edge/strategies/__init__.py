"""Ways to decide when and how a device adapts."""
