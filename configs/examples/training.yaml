# A weekly training benchmark on samples from S3. Each parameter is on the trigger form, and
# `devices: cuda, cpu` there adds the speed-up over the CPU.
name: training
schedule: "0 6 * * 1"
max_cost: 50
workload:
  kind: command
  source: {git: https://github.com/example/trainer.git, ref: "{ref}"}
  setup: scripts/install.sh
  data:
    location: "{dataset}"
    count: "{samples}"
    max_file_size: "{largest_sample}"
  secrets:
    WANDB_API_KEY: secret-manager:wandb-key
    AWS_ACCESS_KEY_ID: secret-manager:aws-key-id
    AWS_SECRET_ACCESS_KEY: secret-manager:aws-key
  command: >
    python scripts/train.py --device {device} --data {data} --checkpoint {output}/model.pt
    --epochs {epochs} --channels {channels} --blocks {blocks}
  params:
    epochs: 5
    channels: [32]
    blocks: 16
    samples: 50
    largest_sample: 25MB
    dataset: s3://example-bucket/samples
    ref: main
  metrics:
    epoch_time: {pattern: 'epoch \d+ took (\S+) s', unit: s, summary: median}
    loss: 'loss (\S+)'
  artifacts: "{output}/model.pt"
  timeout: 2h
targets:
  - gpu: L4
