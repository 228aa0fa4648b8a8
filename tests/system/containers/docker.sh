#!/bin/bash
# A TPU VM's `docker`: Podman, with the variables that lead a container to the emulator.
if [[ $1 == run ]]; then
  shift
  # A VM's root can lift any limit, and a test's may not be able to: so it keeps to its own.
  locked=$(ulimit -Hl)
  [[ $locked == unlimited ]] || set -- "${@/#memlock=-1/memlock=$((locked * 1024))}"
  set -- run --memory="$PODMAN_MEMORY" --ulimit nofile=4096 --ulimit nproc=4096 \
    --env STORAGE_EMULATOR_HOST --env NO_GCE_CHECK --env ACCELBENCH_EMULATED_DEVICE=cpu "$@"
fi
exec podman "$@"
