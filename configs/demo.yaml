# What `make demo` runs. It picks the targets that this machine has.
name: demo
results: ../results
report: true
workload:
  kind: models
  models: [mlp, resnet18, bert_tiny]
  modes: [eval, train]
  backends: [eager, xla]
  batch_size: 2
  steps: 10
targets:
  - local: cpu
  - local: cuda
