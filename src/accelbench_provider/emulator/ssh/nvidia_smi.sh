#!/bin/sh
# Installed as `nvidia-smi` on an emulated host. It lists the GPUs, and knows nothing else.
if [ "$*" != "--query-gpu=index,uuid,name --format=csv,noheader" ]; then
  echo "nvidia-smi: an emulated host can only list its GPUs" >&2
  exit 1
fi
cat "${EMULATOR_GPUS:?}"
