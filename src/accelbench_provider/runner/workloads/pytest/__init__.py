"""`kind: pytest`: a pytest-benchmark suite. Each file that holds benchmarks is an experiment."""
