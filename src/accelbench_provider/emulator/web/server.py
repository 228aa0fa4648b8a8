"""The HTTP server: werkzeug, serving one `Service` on one loopback port."""

from __future__ import annotations

import socket
import socketserver
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trustme
import werkzeug
from werkzeug.exceptions import ClientDisconnected
from werkzeug.serving import ThreadedWSGIServer, WSGIRequestHandler

from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.web.routes import Request, Service


def loopback_tls() -> tuple[ssl.SSLContext, bytes]:
    """Return a TLS context for a loopback server, and the PEM of the new CA that signed it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context, authority.cert_pem.bytes()


class Server(ThreadedWSGIServer):
    """Serves from construction until `close`, and passes each bug in a handler to `on_bug`."""

    request_queue_size = 1024

    def __init__(
        self,
        service: Service,
        on_bug: Callable[[BaseException], None],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__("127.0.0.1", 0, self._respond, _Handler, ssl_context=tls)
        if isinstance(self.socket, ssl.SSLSocket):
            # Each connection's own thread shakes hands, so that a slow client blocks no other.
            self.socket.do_handshake_on_connect = False  # type: ignore[attr-defined]
        self.service = service
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self._on_bug = on_bug
        self._closed = False
        self._connections: set[socket.socket] = set()
        self._thread = threading.Thread(target=self._accept, name=self.url, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop at once, and drop every open connection. Safe to repeat."""
        if self._closed:
            return
        self._closed = True
        # A connection wakes the accepting thread. `serve_forever` would poll for half a second.
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), timeout=5).close()
        self._thread.join()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def server_bind(self) -> None:
        # HTTPServer's own version looks up the host's name, which can take seconds.
        socketserver.TCPServer.server_bind(self)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exc_info()[1]
        # A client that hangs up, or distrusts the certificate, is no bug in the emulator.
        if error and not isinstance(error, OSError):
            self._on_bug(error)

    def _accept(self) -> None:
        while not self._closed:
            self.handle_request()

    def _respond(self, environ: Any, start_response: Any) -> list[bytes]:
        """The WSGI application: pass one request to the service."""
        request = _read_request(werkzeug.Request(environ))
        try:
            response = self.service.handle(request)
        except Exception as error:
            self._on_bug(error)
            response = self.service.error(ApiError(Code.INTERNAL, f"Emulator bug: {error!r}"))
        length = ("Content-Length", str(len(response.body)))
        start_response(str(response.status), [*response.headers.items(), length])
        return [] if request.verb == "HEAD" else [response.body]


class _Handler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def run_wsgi(self) -> None:
        """Answer a request, and keep the connection open as the real services do.

        werkzeug's own version closes it, so that every Kubernetes call pays for a TLS handshake.
        """
        try:
            body = self.server.app(self.make_environ(), self._start_response)
        except (ClientDisconnected, OSError):
            self.send_error(400, "Malformed body")
        else:
            self.wfile.writelines(body)

    def log(self, type: str, message: str, *args: Any) -> None:
        """Log nothing. `Cloud.calls` has what a test needs."""

    def _start_response(self, status: str, headers: Any, exc_info: Any = None) -> Any:
        self.send_response(int(status))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()


def _read_request(received: werkzeug.Request) -> Request:
    """Read a whole request. A cut body raises, so that an upload never leaves half an object."""
    body = received.get_data()
    headers = {name.lower(): value for name, value in received.headers}
    # werkzeug takes a length that is not a number to be 0.
    if headers.get("content-length", str(len(body))) != str(len(body)):
        raise ClientDisconnected
    # `received.path` is already decoded, which would turn an object name's %2F into a separator.
    path = received.environ["RAW_URI"].partition("?")[0]
    return Request(received.method, path, list(received.args.items(multi=True)), headers, body)
