"""Google Cloud: TPU VMs and GKE."""
