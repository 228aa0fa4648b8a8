"""Compares two sets of records, the base and the contender, and gives each metric a verdict."""
