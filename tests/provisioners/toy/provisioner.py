from dataclasses import replace
from xmlrpc.client import Error, ServerProxy

from accelbench_provider import SpecError
from accelbench_provider.auth.base import Connection
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.provisioners.base import Observation, Placement, ProvisionError
from accelbench_provider.provisioners.labels import labels_of, ownership


class ToyConnection(Connection):
    type_name = "Toy"


class ToyProvisioner:
    api = None

    def __init__(self, target, scope):
        self._target, self._scope = target, scope
        self._connection = scope.credentials.open(ToyConnection, target.connection)
        self.poll_interval = self._connection.poll_interval
        self.is_emulated = self._connection.emulated

    def check(self, plan):
        if self._target.toy not in (sizes := self._call("sizes")):
            raise SpecError(f"there is no {self._target.toy} toy. Choose from: {', '.join(sizes)}.")
        return replace(plan, emulated=self.is_emulated)

    def placements(self):
        return [Placement("nursery", "on-demand")]

    def start(self, attempt):
        arguments = [self._scope.files.url(PLAN), "--attempt", str(attempt.number)]
        labels = labels_of(self._scope, attempt)
        self._call("create", attempt.name, labels, arguments, attempt.self_delete_at)

    def observe(self, resource):
        exists = any(owned.resource == resource for owned in self.owned())
        return Observation("running" if exists else "absent")

    def release(self, resource):
        if self.observe(resource).phase != "absent":
            self._call("delete", resource.name)

    def owned(self):
        found = (ownership(self._scope, *machine) for machine in self._call("machines").items())
        return list(filter(None, found))

    def console_url(self, resource):
        return f"https://toy.example.com/{resource.name}"

    def how_to_reach(self, resource):
        return f"toy shell {resource.name}"

    def _call(self, method, *arguments):
        try:
            with ServerProxy(self._connection.endpoint("toy")) as api:
                return getattr(api, method)(*arguments)
        except (OSError, Error) as error:
            raise ProvisionError("slow_down", f"cannot call {method}: {error}") from error
