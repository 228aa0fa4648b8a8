"""A Kubernetes control plane that knows Jobs and their pods."""
