# A library's pytest-benchmark suite on a GPU and on its host's CPU. Run it with `ref` set to each
# side of a pull request, such as main and refs/pull/12/head.
name: pull-request
max_cost: 50
workload:
  kind: pytest
  source: {git: https://github.com/example/library.git, ref: "{ref}"}
  params: {ref: main}
  setup: ci/install-pinned-environment.sh
  build: python setup.py build_ext --inplace
  workdir: benchmarks
  options: --ignore test_llm.py
  env: {PYTHONPATH: "{source}", OMP_NUM_THREADS: 1, MKL_NUM_THREADS: 1}
  devices: [cuda, cpu]
  repeats: 3
  timeout: 4h
targets:
  - gpu: L4
