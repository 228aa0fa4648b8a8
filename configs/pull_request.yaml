# Put your own repository, setup and build here. The project, results, image_repository and cluster
# come from [accelbench].
name: pull-request
description: A pull request's pytest-benchmark suite against its base, on a GPU and on its host's CPU
max_cost: 50
max_machines: 4
compare:
  github: connection:github
workload:
  kind: pytest
  source: https://github.com/example/library.git
  setup: ci/install-pinned-environment.sh
  build: python setup.py build_ext --inplace
  workdir: benchmarks
  options: --ignore test_llm.py
  env: {PYTHONPATH: "{source}", OMP_NUM_THREADS: 1, MKL_NUM_THREADS: 1}
  devices: [cuda, cpu]
  timeout: 4h
targets:
  - gpu: L4
