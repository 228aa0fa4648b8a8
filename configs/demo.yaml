# What `make demo` runs. It picks the targets that this machine has.
name: demo
results: ../results
report: true
workloads:
  - kind: models
    models: [mlp, resnet18, bert_tiny]
    modes: [eval, train]
    backends: [eager, xla]
    batch_size: 2
    steps: 10
  - kind: models
    models: llama_small
    modes: generate
    backends: [eager, xla]
    batch_size: 1
    sequence_length: 16
    new_tokens: 8
    steps: 5
targets:
  - local: cpu
  - local: cuda
