"""An executor for each kind of workload. `base` has the interface, and `programs` shared code."""
