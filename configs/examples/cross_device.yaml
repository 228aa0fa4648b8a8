# One script on four kinds of GPU. It writes what it measured, and what it predicts for the other
# devices in a `predicted_for` column.
name: cross-device
max_cost: 100
report:
  device_pairs: L4,A100; L4,T4; T4,A100; L4,V100; V100,A100; T4,V100
workload:
  kind: command
  name: habitat
  source: https://github.com/example/predictor.git
  workdir: experiments
  command: [./measure.sh, "{output}"]
  results: "{output}/*.csv"
  artifacts: "{output}"
  timeout: 2h
targets:
  - gpu: T4
  - gpu: L4
  - gpu: V100
  - gpu: A100
