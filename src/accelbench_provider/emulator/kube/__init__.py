"""A Kubernetes control plane for Jobs, their pods and headless Services."""
