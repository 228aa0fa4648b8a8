"""What `command`, `pytest` and `userbenchmark` share: running a program and reading its results."""
