"""The process that resets the GPUs' clocks if the runner is killed."""

from accelbench_provider.runner.preflight.clocks import watch

watch()
