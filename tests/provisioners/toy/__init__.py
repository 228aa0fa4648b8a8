"""A toy cloud with the parts of docs/adding-a-target.md. No source file knows of it."""
