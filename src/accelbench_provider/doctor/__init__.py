"""Whether a fleet can run: checks that ask the cloud, and create nothing."""
