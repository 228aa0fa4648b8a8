"""The GKE API, v1, and the nodes behind its pools."""
