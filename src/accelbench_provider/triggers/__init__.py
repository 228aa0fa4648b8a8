"""Triggers: they observe, and never act."""
