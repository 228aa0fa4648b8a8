"""`compare` and `regressions`."""

from __future__ import annotations

from accelbench_provider.cli.console import Commands

COMMANDS: Commands = {}
