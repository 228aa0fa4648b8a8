"""A stored run, and ways to send it."""

import re
from dataclasses import dataclass, field, replace

from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.protocol.layout import GroupFiles, OutcomeName
from accelbench_provider.protocol.records import METRICS, Outcome, Record
from accelbench_provider.results.sinks.base import SinkConnection
from accelbench_provider.results.sinks.batches import StoredRun
from accelbench_provider.results.sinks.receipts import deliveries
from accelbench_provider.results.sinks.sending import send_run
from accelbench_provider.spec.settings import DEFAULT_CONNECTION, Settings

RUN = "20260101-170000-abcdef"


class Killed(BaseException):
    """Nothing catches it, as nothing catches SIGKILL."""


class Dying:
    """A store whose user is killed instead of making its nth write whose name has `part`."""

    def __init__(self, store, part="", nth=1):
        self._store, self._part, self._left = store, part, nth

    def __getattr__(self, name):
        return getattr(self._store, name)

    def create(self, name, data):
        self._left -= self._part in name
        if self._left == 0:
            raise Killed
        return self._store.create(name, data)


@dataclass
class Connections:
    logins: dict = field(default_factory=dict)

    def login(self, connection):
        return self.logins.get(connection)

    def open(self, kind, connection, impersonation_chain=()):
        return kind.to_emulator(self.logins[connection].extra[EMULATOR_KEY])


@dataclass
class SinkHarness:
    store: object
    fleet: str = "nightly"
    run: str = RUN
    connections: Connections = field(default_factory=Connections)
    pauses: list = field(default_factory=list)
    on_pause: object = None

    def connect(self, id=DEFAULT_CONNECTION, **fields):
        self.connections.logins[id] = SinkConnection(**fields)

    def measure(self, model, target="h100", status="ok", attempt=1, value=0.25, more=(), **fields):
        """One experiment's outcome. `more` has further values, by metric."""
        is_ok = status == "ok"
        defaults = {
            "run": self.run,
            "time": "2026-01-01T17:30:00.123+00:00",
            "fleet": self.fleet,
            "target": target,
            "device": "cuda",
            "name": f"{model}/eval/eager",
            "model": model,
            "dtype": "float32",
            "batch_size": 8,
            "attempt": attempt,
            "status": status,
            "metric": "step_time",
            "unit": "s",
            "better": "lower",
            "value": value if is_ok else None,
            "samples": (value, value) if is_ok else None,
            "error": None if is_ok else "it broke",
            "versions": {"torch": "2.9.0"},
        }
        first = Record(**defaults | fields)
        rest = [
            replace(first, metric=m, value=v, samples=None, unit=METRICS.get(m, ["x"])[0])
            for m, v in dict(more).items()
        ]
        name = OutcomeName(
            f"{re.sub('[^a-z0-9]', '-', model)}-{first.process}", attempt, attempt, "boot", status
        )
        files = GroupFiles(self.store, self.fleet, self.run, target)
        assert files.put(name.path, Outcome(0, 1.0, (first, *rest)))
        return files.url(name.path)

    def send(self, sink, store=None, **options):
        def sleep(seconds):
            self.pauses.append(seconds)
            if self.on_pause:
                self.on_pause(seconds)

        run = StoredRun(store or self.store, self.fleet, self.run, print)
        return send_run(run, sink, Settings(), self.connections, print, sleep=sleep, **options)

    def receipts(self):
        return deliveries(self.store, self.fleet, self.run)
