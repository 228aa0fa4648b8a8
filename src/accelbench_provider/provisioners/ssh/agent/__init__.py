"""The agent: the code that runs on an SSH host.

Its source is sent with each request and is never installed, so it cannot be out of date and works
on a full disk. It runs on the host's own `python3`, and may use only the standard library of 3.8.

One attempt at a time holds the host's lease, and the others queue. Each attempt has a folder that
records its lease, and a detached supervisor process that runs it and then cleans up.
"""
