"""What runs on an SSH host.

Its source travels with each request and is never installed, so it cannot be out of date and works
on a full disk. It runs on the host's own `python3`: the standard library of 3.8, and nothing else.
"""
