"""The speed targets, each measured as a ratio within one run. docs/figures.md has the results."""
