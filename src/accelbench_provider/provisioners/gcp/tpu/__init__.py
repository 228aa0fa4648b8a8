"""TPU VMs, rented as queued resources."""
