not_implemented:
  - device: cuda
  - test: example
  - {device: cpu, test: train}
