import os
import subprocess
import threading
import time
from xmlrpc.server import SimpleXMLRPCServer

from accelbench_provider.auth.base import EMULATOR_KEY
from tests.support.cloud import INSTANT_RUNNER


class ToyBackend:
    """Serves the toy API on loopback. A machine is a process that runs the instant runner."""

    def __init__(self, cloud, folder):
        self._cloud, self._labels, self._processes = cloud, {}, {}
        self._server = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False)
        for function in (self.sizes, self.create, self.machines, self.delete):
            self._server.register_function(function)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def sizes(self):
        return ["small", "large"]

    def create(self, name, labels, arguments, deadline):
        if name not in self._labels:
            command = ["timeout", f"{deadline - time.time():.0f}", *INSTANT_RUNNER, *arguments]
            variables = os.environ | dict(self._cloud.machine_environment("nursery"))
            self._processes[name] = subprocess.Popen(command, env=variables)
            self._labels[name] = labels
        return name

    def machines(self):
        return self._labels

    def delete(self, name):
        del self._labels[name]
        process = self._processes.pop(name)
        process.terminate()
        return process.wait()

    def stage(self, target):
        endpoints = {"toy": f"http://127.0.0.1:{self._server.server_address[1]}"}
        return {target.connection: {"conn_type": "toy", "extra": {EMULATOR_KEY: endpoints}}}

    def stage_secrets(self, target, secrets):
        return False

    def resources(self):
        return list(self._labels)

    def preempt(self, name):
        return False

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for name in self.resources():
            self.delete(name)
