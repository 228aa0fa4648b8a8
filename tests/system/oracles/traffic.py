"""An emulated cloud that keeps every request and its reply."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf import descriptor_pool, json_format, message_factory

from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.emulator.web.routes import Request, Response, Service
from accelbench_provider.testing import Cloud
from tests.support.cloud import BUCKET


class Exchange(NamedTuple):
    #: The endpoint's name in the emulator's connection.
    service: str
    request: Request
    response: Response


@dataclass
class _Recording:
    service: Service
    name: str = ""
    pairs: list = field(default_factory=list)

    def handle(self, request):
        response = self.service.handle(request)
        self.pairs.append((request, response))
        return response

    def error(self, refusal):
        return self.service.error(refusal)


class RecordedCloud(Cloud):
    def __init__(self, folder, **options):
        self._recordings = {}
        super().__init__(folder / "cloud", **options)
        self.add_bucket(BUCKET, folder / "bucket")
        for name, url in self.connection_extra()[EMULATOR_KEY].items():
            self._recordings[url].name = name

    def exchanges(self):
        """Those with the named endpoints, and so none with Kubernetes."""
        named = [recording for recording in self._recordings.values() if recording.name]
        return [Exchange(each.name, *pair) for each in named for pair in each.pairs]

    def machine_environment(self, *arguments, **options):
        variables = super().machine_environment(*arguments, **options)
        self._recordings[variables["STORAGE_EMULATOR_HOST"]].name = "storage"
        return variables

    def _serve(self, service, tls=None):
        server = super()._serve(recording := _Recording(service), tls)
        self._recordings[server.url] = recording
        return server


def with_enum_names(body, message_name):
    """Google's generated clients send and ask for enums as numbers. This spells them out."""
    descriptor = descriptor_pool.Default().FindMessageTypeByName(message_name)
    message = message_factory.GetMessageClass(descriptor)()
    return json.loads(json_format.MessageToJson(json_format.Parse(body, message)))
