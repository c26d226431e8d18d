"""The `edgetta-cloud` command."""
