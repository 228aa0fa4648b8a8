"""Runs one job in a fresh interpreter."""

import sys
from pathlib import Path

from accelbench_provider.runner.workloads.models.job import work

work(Path(sys.argv[1]), may_fork=False)
