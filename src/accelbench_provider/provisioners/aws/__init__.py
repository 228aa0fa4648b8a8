"""Targets on Amazon Web Services."""
