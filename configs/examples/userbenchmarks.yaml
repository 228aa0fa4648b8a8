# Every night, the TorchBench userbenchmarks that are scheduled for a T4, on the nightly torch.
# The trigger form can name one instead, with its options.
name: userbenchmarks
schedule: "0 17 * * *"
max_cost: 100
workload:
  kind: userbenchmark
  release: nightly
  source: https://github.com/pytorch/benchmark.git
  setup: python install.py
  platform: aws_t4_metal
  benchmarks: "{benchmark}"
  options: "{options}"
  params: {benchmark: "", options: ""}
  timeout: 24h
  experiment_timeout: 8h
targets:
  - gpu: T4
