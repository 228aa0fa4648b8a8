"""Stores another tool's result file as a run. `formats` parses the file."""
