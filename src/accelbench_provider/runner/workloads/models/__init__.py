"""What runs inside an experiment's own process. Nothing outside this package imports torch."""
