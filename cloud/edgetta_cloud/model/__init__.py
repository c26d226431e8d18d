"""Loading a classifier, and running it in torch."""
