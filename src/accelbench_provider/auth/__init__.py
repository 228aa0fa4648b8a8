"""Credentials as plain values, one class for each kind of connection. `hooks/` fills them in."""
