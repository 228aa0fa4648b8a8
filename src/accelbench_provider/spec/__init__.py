"""What the user asks for: workloads, targets, fleet files and the catalog."""
