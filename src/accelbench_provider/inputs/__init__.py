"""What `plan` fetches for a machine and leaves in the store: source, and data from a folder."""
