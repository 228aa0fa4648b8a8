"""A stand-in for `nvidia-smi`, with the options and fields of NVIDIA's help text.

It keeps its GPUs in the JSON file that STAND_IN_GPUS names. It has never been compared with a GPU.
"""

import json
import os
import sys
from pathlib import Path

A100 = {
    "persistence_mode": "Enabled",
    "clocks.current.graphics": "1095",
    "clocks.current.memory": "1215",
    "clocks.max.graphics": "1410",
    "clocks.default_applications.graphics": "1095",
    "clocks_throttle_reasons.active": "0x0000000000000001",
    "clocks_event_reasons.active": "0x0000000000000001",
    "temperature.gpu": "34",
    "power.limit": "400.00",
    "memory.used": "0",
    "utilization.gpu": "0",
}


class StandIn:
    """`variables` put the program on the PATH. Each GPU is given by how it differs from an A100."""

    def __init__(self, folder, *gpus, **machine):
        self._file = folder / "gpus.json"
        made = [A100 | {"index": str(n), "uuid": f"GPU-{n}abc"} | gpu for n, gpu in enumerate(gpus)]
        self._file.write_text(json.dumps({"gpus": made, "compute-apps": []} | machine))
        program = folder / "nvidia-smi"
        program.write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
        program.chmod(0o755)
        path = os.pathsep.join([str(folder), os.environ["PATH"]])
        self.variables = os.environ | {"PATH": path, "STAND_IN_GPUS": str(self._file)}
        self.variables.pop("CUDA_VISIBLE_DEVICES", None)

    def all(self, field):
        return [gpu.get(field) for gpu in json.loads(self._file.read_text())["gpus"]]


def _leave(status, message):
    print(message)
    sys.exit(status)


def _query(rows, fields):
    for field in fields:
        if any(row.get(field) is None for row in rows):
            _leave(2, f'Field "{field}" is not a valid field to query.')
    for row in rows:
        print(", ".join(row[field] for field in fields))


def _change(gpu, option, value):
    if gpu.get("refuses") == "permission":
        _leave(4, "The current user does not have permission to change clocks.")
    if gpu.get("refuses") == "support":
        _leave(0, "Setting locked GPU clocks is not supported for this GPU.\nAll done.")
    if option == "--persistence-mode":
        gpu["persistence_mode"] = {"0": "Disabled", "1": "Enabled"}[value]
    else:
        gpu["locked"] = {"--lock-gpu-clocks": value, "--reset-gpu-clocks": None}[option]


def main():
    file = Path(os.environ["STAND_IN_GPUS"])
    machine = json.loads(file.read_text())
    options = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
    if machine.get("broken"):
        _leave(9, "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
    if not options:
        print(*(f"| {gpu['index']} {gpu['temperature.gpu']}C |" for gpu in machine["gpus"]))
    elif options.pop("--format", None) == "csv,noheader,nounits":
        ((option, fields),) = options.items()
        rows = {"--query-gpu": machine["gpus"], "--query-compute-apps": machine["compute-apps"]}
        _query(rows[option], fields.split(","))
    else:
        wanted = options.pop("--id")
        (gpu,) = (gpu for gpu in machine["gpus"] if wanted in (gpu["index"], gpu["uuid"]))
        _change(gpu, *options.popitem())
        file.with_suffix(".new").write_text(json.dumps(machine))
        file.with_suffix(".new").replace(file)


if __name__ == "__main__":
    main()
