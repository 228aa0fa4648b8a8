"""Watching the machine while experiments are timed, and saying why a timing is doubtful."""
