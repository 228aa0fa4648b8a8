# The project, results, image_repository and cluster come from [accelbench].
name: bisection
description: Finds the nightly images that slowed the built-in models. Give good, bad and models
max_cost: 100
bisect: true
workload:
  kind: models
  # As in nightly.yaml, so that a slowdown found there shows here.
  modes: [eval, train, generate]
  dtype: {eval: bfloat16, train: amp, generate: bfloat16}
  matmul_precision: high
  optimizer: adamw
  batch_scale: 4
  timeout: 12h
targets:
  - gpu: L4
    machine_type: g2-standard-16
    release: nightly
