"""`python -m accelbench_provider.runner.sandbox.inner FD`: the runner's half in the sandbox."""

from __future__ import annotations

import pickle
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from accelbench_provider.errors import AccelbenchError, StoreDenied
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.sandbox.messages import BrokerReply, BrokerRequest
from accelbench_provider.runner.supervisor import measure
from accelbench_provider.stores import ObjectInfo

# The most characters in a line of the log, so that it fits in a request however it is escaped.
MAX_LINE = 65_536


class BrokeredStore:
    """A `Store` whose calls the broker makes."""

    def __init__(self, connection: Connection, url: str) -> None:
        self.url = url
        self.progress = (0, 0)
        self._connection = connection
        self._asking = threading.Lock()

    def create(self, name: str, data: bytes) -> bool:
        reply, _ = self.ask(BrokerRequest("create", name, progress=self.progress), data)
        return reply.succeeded

    def read(self, name: str) -> bytes | None:
        reply, data = self.ask(BrokerRequest("read", name, progress=self.progress))
        return data if reply.succeeded else None

    def names(self, folder: str, after: str = "") -> list[str]:
        return list(self.ask(BrokerRequest("names", folder, after, self.progress))[0].names)

    def replace(self, name: str, data: bytes) -> None:
        raise StoreDenied(f"the sandbox cannot write over {name}.")

    def folders(self, folder: str) -> list[str]:
        raise StoreDenied(f"the sandbox cannot list the folders of {folder}.")

    def walk(self, folder: str, after: str = "") -> list[ObjectInfo]:
        raise StoreDenied(f"the sandbox cannot list all of {folder}.")

    def delete(self, name: str) -> None:
        raise StoreDenied(f"the sandbox cannot delete {name}.")

    def check_writable(self) -> None:
        """Do nothing, since the broker has already written to the store."""

    def ask(self, request: BrokerRequest, data: bytes = b"") -> tuple[BrokerReply, bytes]:
        """Send a request, and return its reply and data. Raises the store's error, if any."""
        with self._asking:
            self.tell(request, data)
            reply = codec.decode(BrokerReply, self._connection.recv_bytes(), "the broker's reply")
            data = self._connection.recv_bytes()
        reply.raise_error()
        return reply, data

    def tell(self, request: BrokerRequest, data: bytes = b"") -> None:
        """Send a request without waiting for a reply."""
        self._connection.send_bytes(codec.encode(request))
        self._connection.send_bytes(data)


class BrokeredChannel(Channel):
    """A channel that leaves markers and heartbeats to the broker, and sends it the log."""

    def log(self, text: str) -> None:
        store = self.files.store
        assert isinstance(store, BrokeredStore)
        store.progress = self.progress
        store.ask(BrokerRequest("log", _sendable(text), progress=self.progress))

    def keep_log(self, step: str, text: str) -> None:
        # The broker numbers the logs of its own `setup` separately, so the names must differ.
        super().keep_log(f"{step}-sandboxed", text)


def main(connection: Connection) -> None:
    """Receive the work from the broker, measure it, and tell the broker how that ended."""
    (url, *group), attempt, scratch, setup, facts = pickle.loads(connection.recv_bytes())
    store = BrokeredStore(connection, url)
    try:
        channel = BrokeredChannel(GroupFiles(store, *group), *attempt)
        setup.attach(channel)
        has_failures = measure(channel, scratch, setup, facts)
    except Exception as error:
        reason = str(error) if isinstance(error, AccelbenchError) else traceback.format_exc()
        store.tell(BrokerRequest("failed", _sendable(reason), progress=store.progress))
    else:
        store.tell(BrokerRequest("done", progress=channel.progress, has_failures=has_failures))


def _sendable(text: str) -> str:
    return text[:MAX_LINE].encode(errors="replace").decode()


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
