# yaml-language-server: $schema=accelbench.schema.json
# Check this file with `accelbench plan`, and run it with `accelbench run`.
name: my-benchmarks
# schedule: "0 17 * * *"    # in Airflow; without one, it runs when triggered
results: results            # a folder, taken from where this file is

workload:
  kind: models
  models: [resnet18, bert_tiny]   # names, globs, all, or package.module:function
  modes: [eval, train]
  backends: [eager]               # also inductor, xla and openxla
  batch_size: 2

targets:
  - local: cpu                    # or cuda
