"""Programs for maintaining the repository. They are not installed with accelbench."""
