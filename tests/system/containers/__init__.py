"""Podman, a registry and a Kubernetes control plane, all real and all on loopback."""
