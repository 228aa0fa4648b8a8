"""GPUs and TPUs on GKE, rented as node pools and used through Kubernetes Jobs."""
