"""Watches the machine while experiments are timed, and says why a timing is doubtful."""
