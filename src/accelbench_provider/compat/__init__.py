"""Replacements for other systems' builder functions, so that their DAGs run on accelbench."""
