"""A container registry."""
