"""Follows each series of records over time, and finds, accepts and announces its changes."""
