"""Prints whatever still carries a fleet's label. A program, because tests may not reach a cloud."""

import sys
from pathlib import Path

from accelbench_provider.cli.credentials import CommandLineCredentials
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.stores import open_store

if __name__ == "__main__":
    fleet = load_fleet(Path(sys.argv[1]))
    files = GroupFiles(open_store(fleet.settings.results), fleet.name, "", "")
    scope = Scope(fleet.settings.installation_id, files, CommandLineCredentials())
    for target in fleet.targets:
        for owned in provisioner_for(
            target.resolved(fleet.settings, fleet.workloads), scope
        ).owned():
            print(owned.resource.name)
