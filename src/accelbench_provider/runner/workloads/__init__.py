"""One package for each kind of workload that the runner can measure."""
