"""Attempts and their end: what to do next, given what was seen and the time."""
