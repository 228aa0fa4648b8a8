# The project, results, image_repository and cluster come from [accelbench].
name: torchbench-release
description: Every TorchBench model on three TPUs and four GPUs, at one release of torch
tags: [torchbench, release]
# One machine for each target, kept to its expiry, comes to $4,040. The rest is for replacements.
max_cost: 4500
workload:
  kind: torchbench
  # The newest that has a torch_xla, so that TPUs and GPUs measure one release.
  release: "2.9"
  # The precisions of pytorch/xla's runner. It trains in amp-float16 on every GPU.
  dtype: {eval: bfloat16, train: amp-bfloat16}
  matmul_precision: high
  timeout: 1600m
targets:
  - tpu: v4-8
    zones: [us-central2-b]
    capacity: spot
    replacements: 12
    workload_timeout: 1800m
  - tpu: v5p-8
    zones: [us-east5-a]
    workload_timeout: 1800m
  - tpu: v5e-4
    zones: [us-west1-c]
  - gpu: V100
    count: 2
    machine_type: n1-standard-16
    # It has no bfloat16.
    dtype: {eval: float16, train: amp-float16}
  - gpu: A100
    machine_type: a2-highgpu-1g
    dtype: {train: amp-float16}
  - gpu: H100
    count: 8
    machine_type: a3-highgpu-8g
    dtype: {train: amp-float16}
  - gpu: L4
    machine_type: g2-standard-16
    dtype: {train: amp-float16}
